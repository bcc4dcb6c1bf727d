"""Decide which of a run's files are saved, and which one is its checkpoint."""
