"""Follow a run's metric files while it runs, at a cost that does not depend on their size."""
