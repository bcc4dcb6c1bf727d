"""The records and results that are stored under results/NAME/."""
