"""Settings, and the project that they belong to."""
