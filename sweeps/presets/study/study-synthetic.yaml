# The study's methods on the autoencoder and on Wahba's problem, with small networks.
task: [autoencoder, wahba-pairs]
test_count: 1000
seed: 0..4
vary:
  method:
    - {representation: [quat, 6d], gradient: autograd}
    - {representation: 9d, gradient: [autograd, inf, rpmg, tpmg, spmg]}
    - {representation: 9d, gradient: [autograd, spmg], loss: angle}
