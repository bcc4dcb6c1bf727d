description: train.py on one GPU
command: python -u train.py
gpus: 1
cpus: 2
memory: 8
disk: 20
