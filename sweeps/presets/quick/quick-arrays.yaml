# Five rotation heads on an MLP. Add data=<your .npz>, or it trains on generated points.
task: arrays
seed: 0..2
vary:
  method:
    - {representation: [quat, 6d, 9d], gradient: autograd}
    - {representation: 9d, gradient: [rpmg, tpmg]}
