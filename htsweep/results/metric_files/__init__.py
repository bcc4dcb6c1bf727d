"""A module for each format that runs log in. Its `read` takes a file's bytes and gives a curve for each name."""
