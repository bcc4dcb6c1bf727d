"""Read folders of results that htsweep did not write. Nothing in such a folder is ever changed."""
