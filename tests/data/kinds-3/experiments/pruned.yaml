command: bash m.sh --lr 1
max_outputs: 20KB
