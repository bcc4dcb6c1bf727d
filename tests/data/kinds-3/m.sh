python w.py "$@" && mv results/log.csv . && echo "$@" > model.pt && head -c 30000 /dev/zero > large.pt
