"""Scores, statistics, tables and figures, made from runs and their curves. It does not know how runs were launched."""
