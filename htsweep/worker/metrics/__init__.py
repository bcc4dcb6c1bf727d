"""The part of reading metrics that needs only the standard library, and so serves both analysis and the worker."""
