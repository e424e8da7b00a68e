# The in-plane ablation of recognition, with the gMIRO recipe. Needs data=<MIRO or meshes>, and GPUs.
task: recognition
backbone: resnet18-grey
pretrained: true
image_size: 224
branches: image
turns: [0, 4, 12, 36, 72, 360]
image_epochs: 1250
image_batch: 512
image_lr: 0.01
seed: [0, 1]
