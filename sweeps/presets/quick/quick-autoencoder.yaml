# Zhou et al.'s autoencoder, shortened. Compare the maximum error.
task: autoencoder
steps: 5000
seed: 0..2
vary:
  method:
    - {representation: [euler, quat, 6d, 9d], gradient: autograd}
    - {representation: 9d, gradient: [rpmg, tpmg]}
