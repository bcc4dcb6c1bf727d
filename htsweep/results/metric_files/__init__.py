"""One reader for each format of metric file. A reader takes an open file and returns its raw tables."""
