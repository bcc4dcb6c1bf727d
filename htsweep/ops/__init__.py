"""One module for each command. These functions are also the Python API: they return values and print nothing."""
