"""Reading and writing sweeps."""
