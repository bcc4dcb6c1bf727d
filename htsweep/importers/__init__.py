"""Translating the files of other tools into YAML sweeps."""
