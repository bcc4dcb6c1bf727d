"""Everything for `--host`: running a project's commands on a login node over ssh, and downloading their results."""
