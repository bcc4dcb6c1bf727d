"""The files that jobs receive: code snapshots, inputs and environments, named by the hash of their content."""
