"""The project, its settings, and site profiles."""
