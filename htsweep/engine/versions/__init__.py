"""Versions: what each run depended on, whether that has changed, and which runs may be averaged together."""
