# MG, PMG and RPMG × τ × λ at the published size. Needs data=<aligned ModelNet40>, and GPUs.
task: pointcloud
category: airplane
normalisation: upright-box  # As published, although it leaks part of the label.
symmetry: none
repeats: allow  # The official split is kept, with its duplicates.
backbone: pointnet2-msg
rotations: uniform-angle
points: 1024
sampling: random
steps: 30000
batch_size: 20
lr: 1e-3
representation: [6d, 9d]
gradient: [mg, pmg, rpmg]
tau: [0.05, 0.25, auto, gt]
lam: [0.001, 0.01, 0.1, "geometric:1:0.01", "linear:0.1:0"]
