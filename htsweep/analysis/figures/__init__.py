"""Figures. Each kind turns a dataset into a `Plot`, which holds all numbers and text, and `render` draws that."""
