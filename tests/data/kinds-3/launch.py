import sys, htsweep, method
grid = {"lr": [1, 2], "seed": range(int(sys.argv[1]))}
options = (None, False, False, "local")
htsweep.sweep_function(method.experiment, grid, "function", *options, add_time_to_run_id=None)
