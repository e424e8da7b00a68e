# The study's representations on chairs, with and without RPMG. Needs data=<aligned ModelNet40>.
task: pointcloud
category: chair
backbone: pointnet-small
steps: 4000
seed: 0..4
vary:
  method:
    - {representation: [euler, axis-angle, quat, 6d, 9d, 10d], gradient: autograd}
    - {representation: [rotvec, 5d, 2vec, quadmobius], gradient: autograd}
    - {representation: [quat, 6d, 9d, 10d, 2vec], gradient: rpmg}
