"""A thousand runs under every kind of failure at once: `make chaos`, which docs/benchmarks.md describes."""
