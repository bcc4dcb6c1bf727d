"""Frozen values, errors, units and constants that every layer shares."""
