# Joint rotations from positions. Add data=<a BVH directory>, or it generates a body's motion.
task: inverse-kinematics
steps: 3000
seed: 0..2
vary:
  method:
    - {representation: [quat, 6d, 9d], gradient: autograd}
    - {representation: 9d, gradient: [rpmg, spmg]}
