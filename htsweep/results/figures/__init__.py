"""Figures. Each kind makes a `Plot` of a dataset, with all its numbers and words, and `layout` draws that."""
