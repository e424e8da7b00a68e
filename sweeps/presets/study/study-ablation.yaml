# The study's τ/λ ablation of the 9D manifold gradients. Needs data=<aligned ModelNet40>.
task: pointcloud
category: chair
backbone: pointnet-small
steps: 4000
representation: 9d
gradient: [mg, pmg, rpmg]
tau: [0.05, 0.25, auto, gt]
lam: [0.001, 0.01, 0.1, "geometric:1:0.01"]
seed: 0..2
