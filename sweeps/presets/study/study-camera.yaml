# The study's methods on the camera's pose in one scene. Needs data=<7-Scenes>.
task: relocalization
category: kitchen
steps: 800
seed: 0..4
vary:
  method:
    - {representation: [quat, 6d], gradient: autograd}
    - {representation: 9d, gradient: [autograd, inf, rpmg, tpmg, spmg]}
    - {representation: 9d, gradient: [autograd, spmg], loss: angle}
