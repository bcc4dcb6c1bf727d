import os
def experiment(config, variant):
    if variant == {"lr": 2, "seed": 1} and not os.environ.get("MENDED"):
        raise SystemExit("diverged")
    with open(config.output_directory + "/log.csv", "w") as log:
        log.write(f"step,return\n1,{10 * variant['lr'] + variant['seed']}\n")
