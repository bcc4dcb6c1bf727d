"""Sweeps over a Python function, with the interface of doodad's sweep_function."""
