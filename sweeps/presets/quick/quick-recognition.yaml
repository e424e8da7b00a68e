# Recognition from any view on generated shapes, with tiny networks: minutes on two cores.
task: recognition
backbone: resnet-tiny-grey
test_views: 8
seed: [0, 1]
vary:
  system:
    - {branches: object+views+image, reconstruction: [learned, inflation]}
    - {branches: image, turns: [0, 4, 12]}
