# The published PASCAL3D+ protocol. Needs data=<PASCAL3D+>, synthetic=<Render for CNN>, and GPUs.
task: pascal3d
category: [sofa, bicycle]
symmetry: none
repeats: allow  # The official split is kept, with its duplicates.
backbone: mobilenet-v2
pretrained: false
size: 224
steps: 60000
batch_size: 32
lr: 1e-3
decay: thirds
synthetic_share: 0.5
classes: any
vary:
  method:
    - {representation: [euler, axis-angle, quat, 6d, 9d, 10d], gradient: autograd}
    - {representation: 9d, gradient: inf}
    - {representation: [quat, 6d, 9d, 10d], gradient: rpmg}
