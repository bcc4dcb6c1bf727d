"""A module for each format that runs log in. Its `read` takes an open file and gives its sheets."""
