description: evaluate.py on the checkpoint of each finished training run
type: eval
command: python -u evaluate.py --checkpoint {checkpoint}
checkpoint: model.zip
memory: 1
disk: 6
