sources: local
checkpoint: log.csv
command: e.py {checkpoint}
