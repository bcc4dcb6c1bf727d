import os, sys
trained = int(open(sys.argv[1]).read().split(",")[-1])
if trained == 11 and not os.environ.get("MENDED"):
    sys.exit("diverged")
with open("results/eval.csv", "w") as log:
    log.write(f"step,return\n1,{trained + 100}\n")
