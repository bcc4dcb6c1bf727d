"""Run a command in a sandbox, and watch its processes."""
