"""Metric parsing that needs only the standard library. Both the worker and the analysis use it."""
