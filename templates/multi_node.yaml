description: train.py under torchrun, on two machines with a GPU each; the script must use torch.distributed
command: >-
  python -m torch.distributed.run --nnodes {nodes} --node-rank {node_rank} --nproc-per-node gpu
  --master-addr {master_addr} --master-port {master_port} train.py
nodes: 2
gpus: 1
cpus: 4
memory: 16
disk: 20
