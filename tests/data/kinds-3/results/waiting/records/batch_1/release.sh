exec /home/user/venv/bin/python -m htsweep.ops.stages /home/user/project waiting 1 2>release.err
