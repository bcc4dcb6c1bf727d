"""Read the user's own CSV files: baseline results, and each task's range of scores."""
