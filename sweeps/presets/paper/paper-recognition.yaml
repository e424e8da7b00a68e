# Recognition from any view with the gMIRO and gMIVO recipes. Needs data=<MIRO or meshes>, and GPUs.
# All of MIRO takes about 220 GB of cache: see docs/recognition.md.
task: recognition
backbone: resnet18-grey
pretrained: true
image_size: 224
branches: object+views+image
reconstruction: learned
voxels: 128
selection: [nearest, weighted, attention]
seed: [0, 1]

spherical_size: full
bandwidth: 112
spherical_epochs: 300
spherical_batch: 12
spherical_lr: 0.1
spherical_decay: 100

# The supplement lists this module for gMIRO only.
object_bandwidth: 3
object_epochs: 500
object_batch: 10
object_lr: 0.1

view_rings: 10
view_azimuths: 16
image_epochs: 1250
image_batch: 512
vary:
  recipe:
    # gMIRO
    - {view_rolls: 4, views_epochs: 500, views_batch: 512, views_lr: 0.01, turns: 12, image_lr: 0.01}
    # gMIVO
    - view_rolls: 1
      views_epochs: 120
      views_batch: 2048
      views_lr: 0.1
      views_decay: 50
      turns: 4
      image_lr: 0.1
      image_decay: 350
