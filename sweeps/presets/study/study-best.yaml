# The study's best chair error, on complete shapes and scans. Needs data=<aligned ModelNet40>.
task: pointcloud
category: chair
backbone: pointnet-frames
steps: 8000
decay: cosine
representation: 9d
gradient: tpmg
seed: 0..2
vary:
  input: [{points: 512}, {points: 128, partial: true}]
search:
  trials: 2
  parallel: 2
  space: {lr: "log:1e-3:1e-2"}
