"""Build, relocate and inspect Python environments."""
