"""A sweep's files: collecting, pruning, renaming, resuming from them, and bundles."""
