# Recognition and its in-plane ablation at 32 px. Needs data=<ETH-80 or MIRO>; half an hour of CPU.
task: recognition
backbone: resnet18-grey
pretrained: true
image_size: 32
test_views: 10
seed: [0, 1]

reconstruction: learned
voxels: 32
reconstruction_shapes: 300
reconstruction_width: 16
reconstruction_batch: 8
depth_steps: 2500
depth_lr: 0.005
completion_steps: 500
completion_lr: 0.01
solid_above: 0.4

spherical_size: tiny
bandwidth: 16
spherical_epochs: 100
spherical_decay: 75

object_bandwidth: 2
object_epochs: 8
object_batch: 4
object_lr: 0.01
object_decay: 6

view_rings: 3
view_azimuths: 8
view_rolls: 4
views_epochs: 1.25
views_batch: 32
views_lr: 0.03
views_decay: 1

image_epochs: 90
image_batch: 32
image_lr: 0.03
image_decay: 70
vary:
  system:
    - {branches: object+views+image, turns: 12}
    - {branches: image, turns: [0, 4, 12, 36, 72, 360]}
