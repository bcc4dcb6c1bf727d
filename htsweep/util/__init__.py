"""Small helpers for files, the console and credentials. They know nothing about sweeps."""
