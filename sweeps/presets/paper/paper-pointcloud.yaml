# The published point-cloud protocol. Needs data=<aligned ModelNet40>, and GPUs.
task: pointcloud
category: [airplane, chair, sofa, toilet, bed]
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
loss: l2
tau: auto
lam: 0.01
seed: 0
vary:
  method:
    - {representation: [euler, axis-angle, quat, 6d, 9d, 10d], gradient: autograd}
    - {representation: 9d, gradient: inf}
    - {representation: [quat, 6d, 9d, 10d], gradient: rpmg}
