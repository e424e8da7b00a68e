# The paper's eleven methods, TPMG and SPMG, on a small network: minutes on a laptop.
task: pointcloud
backbone: pointnet-small
steps: 2000
batch_size: 32
points: 64
seed: 0..2
vary:
  method:
    - {representation: [euler, axis-angle, quat, 6d, 9d, 10d], gradient: autograd}
    - {representation: 9d, gradient: inf}
    - {representation: [quat, 6d, 9d, 10d], gradient: rpmg}
    - {representation: 9d, gradient: [tpmg, spmg]}
