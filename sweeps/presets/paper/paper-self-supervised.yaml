# The published chamfer protocol on one chair. Needs data=<ModelNet40>, and GPUs.
task: self-supervised
category: chair
normalisation: upright-box  # As published, although it leaks part of the label.
symmetry: none
escape: false
backbone: pointnet2-msg
rotations: uniform-angle
points: 1024
sampling: random
steps: 30000
batch_size: 20
lr: 1e-3
tau: 0.1  # The published 2, which was set for a mean over the batch of 20.
vary:
  method:
    - {representation: [euler, axis-angle, quat, 6d, 9d, 10d], gradient: autograd}
    - {representation: 9d, gradient: inf}
    - {representation: [quat, 6d, 9d, 10d], gradient: rpmg}
