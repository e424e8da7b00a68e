# Wahba's problem with a small network, for small and for any angles.
task: wahba-pairs
max_angle: [10, 180]
seed: 0..2
vary:
  method:
    - {representation: [quat, 6d, 10d], gradient: autograd}
    - {representation: 9d, gradient: [rpmg, tpmg]}
