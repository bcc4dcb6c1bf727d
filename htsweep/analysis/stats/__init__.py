"""Estimates, confidence intervals and significance tests."""
