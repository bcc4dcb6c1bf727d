command: w.py
sweep_params: {lr: [1, 3, 4]}
tune: {seeds: [1, 2], confirm: 2}
