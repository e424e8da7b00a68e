# The study's leading gradients after equal tuning. Needs data=<aligned ModelNet40>.
task: pointcloud
category: chair
backbone: pointnet-small
steps: 4000
representation: 9d
tau: stairs:0.05:0.25
gradient: [autograd, inf, rpmg, tpmg]
seed: 0..4
search:
  trials: 12
  parallel: 2
  space: {lr: "log:3e-4:3e-2", lam: "log:0.001:1", tau_end: "log:0.05:0.5"}
