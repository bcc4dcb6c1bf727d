sources: queued
checkpoint: log.csv
command: e.py {checkpoint}
