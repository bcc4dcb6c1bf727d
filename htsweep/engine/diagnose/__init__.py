"""Explain failures, resource usage and large outputs, and say what to do next."""
