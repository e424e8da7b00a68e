# The study's inverse kinematics, on new subjects. Needs data=<CMU's BVH files, by subject>.
task: inverse-kinematics
steps: 3000
seed: 0..4
vary:
  method:
    - {representation: [quat, 6d, 9d], gradient: [autograd, rpmg, spmg]}
    - {representation: 9d, gradient: inf}
