"""`--host`: running a project's commands on a login node over ssh. This layer lies above the backends."""
