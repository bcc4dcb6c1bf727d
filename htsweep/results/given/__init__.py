"""Numbers that the user brings in a CSV file: others' results, and the ends of each task's scale."""
