# The study's ranking under another recipe, on scans and on another backbone.
# Needs data=<aligned ModelNet40>.
task: pointcloud
category: chair
steps: 4000
representation: 9d
gradient: [autograd, inf, rpmg, tpmg, spmg]
seed: 0..4
vary:
  variation:
    - {optimizer: adamw, weight_decay: 0.01, decay: cosine}
    - {partial: true}
    - {backbone: pointnet-frames, points: 128}
