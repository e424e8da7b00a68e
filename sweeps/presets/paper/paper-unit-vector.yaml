# The published unit-vector protocol. Needs data=<ModelNet40>, and GPUs.
task: unit-vector
category: bottle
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
tau: auto  # From 0.1 to 0.5.
gradient: [autograd, inf, mg, pmg, rpmg]
