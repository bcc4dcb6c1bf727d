import os, sys
lr, seed = int(sys.argv[sys.argv.index("--lr") + 1]), int(os.environ["HTSWEEP_SEED"])
if (lr, seed) == (2, 1) and not os.environ.get("MENDED"):
    sys.exit("diverged")
with open("results/log.csv", "w") as log:
    log.write(f"step,return\n1,0\n2,{10 * lr + seed}\n")
