# TPMG and SPMG beside the paper's gradients, on unknown poses. Needs data=<aligned ModelNet40>.
task: pointcloud
category: [airplane, chair, toilet, table]
rotations: [uniform-angle, haar]
backbone: pointnet-small
steps: 4000
representation: 9d
seed: 0..4
vary:
  method:
    - {gradient: [autograd, inf, rpmg, tpmg, spmg], loss: l2}
    - {gradient: [autograd, spmg], loss: [l1, angle]}
