import sys, htsweep, method
grid = {"lr": [1, 2], "seed": range(int(sys.argv[1]))}
htsweep.sweep_function(method.experiment, grid, "function", None, False, False, "local", add_time_to_run_id=None)
