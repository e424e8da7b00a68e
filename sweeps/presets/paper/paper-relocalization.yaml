# The published PoseLSTM protocol. Needs data=<Cambridge Landmarks>, weights=<Places>, and GPUs.
task: relocalization
category: [KingsCollege, OldHospital, ShopFacade, StMarysChurch]
backbone: poselstm
pretrained: true
size: 224
epochs: 1200
batch_size: 75
lr: 5e-4
decay: none
eps: 1
weight_decay: 0.0625
weighting: published
checkpoint: best-test
vary:
  method:
    - {representation: [euler, axis-angle, quat, 6d, 9d, 10d], gradient: autograd}
    - {representation: 9d, gradient: inf}
    - {representation: [quat, 6d, 9d, 10d], gradient: rpmg}
