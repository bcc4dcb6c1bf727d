"""Reading a run's metric files while they grow, at a cost that does not depend on their size."""
