"""The steps of a submission: load the sweep, select its runs, check, stage and dispatch them."""
