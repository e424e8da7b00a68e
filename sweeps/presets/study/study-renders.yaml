# The study's methods on renders of chairs. Needs data=<ModelNet10>.
task: modelnet-images
category: chair
views: 40
steps: 1500
seed: 0..4
vary:
  method:
    - {representation: [quat, 6d], gradient: autograd}
    - {representation: 9d, gradient: [autograd, inf, rpmg, tpmg, spmg]}
    - {representation: 9d, gradient: [autograd, spmg], loss: angle}
