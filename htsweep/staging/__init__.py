"""What jobs are given: snapshots and environments, named by their content."""
