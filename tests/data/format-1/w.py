import sys

rate, seed = int(sys.argv[2]), int(sys.argv[4])
if (rate, seed) == (2, 1):
    sys.exit("diverged")
with open(f"results/{rate}_{seed}.csv", "w") as stream:
    stream.write(f"step,reward\n1,{rate + seed}\n")
