"""The state of every run, derived from the stored records and the scheduler."""
