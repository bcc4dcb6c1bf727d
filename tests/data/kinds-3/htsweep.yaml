backend: local
memory: 256MB
disk: 0.1
timeout: 1h
follow_interval: 1
recovery: {releases: 2}
