"""A thousand runs, through every fault at once: `make chaos`, which docs/benchmarks.md describes."""
