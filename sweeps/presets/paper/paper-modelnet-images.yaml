# The published ModelNet10-SO3 protocol. Needs data=<ModelNet10-SO3>, and GPUs.
task: modelnet-images
category: [chair, sofa, toilet, bed]
normalisation: upright-box
symmetry: none
repeats: allow  # The official split is kept, with its duplicates.
backbone: mobilenet-v2
pretrained: false
size: 224
epochs: 600
batch_size: 64
lr: 1e-3
decay: thirds
vary:
  method:
    - {representation: [euler, axis-angle, quat, 6d, 9d, 10d], gradient: autograd}
    - {representation: 9d, gradient: inf}
    - {representation: [quat, 6d, 9d, 10d], gradient: rpmg}
