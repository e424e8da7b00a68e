# Tunes three methods with the same budget, then trains the best settings of each on three seeds.
seed: [0, 1, 2]
representation: 9d
gradient: [autograd, inf, rpmg]
search:
  trials: 24
  space:
    lr: log:1e-4:1e-1
    lam: log:0.001:1
    tau_start: log:0.01:0.25
    tau_end: uniform:0.1:0.5
