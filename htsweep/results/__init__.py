"""From files to curves, curves to scores, and scores to tables and figures. It does not know how runs were launched."""
