"""Reading and writing sweep descriptions: command files, Python grids and YAML sweeps."""
