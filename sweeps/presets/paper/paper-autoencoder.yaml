# The sanity test of Zhou et al. (CVPR 2019).
task: autoencoder
representation: [euler, quat, 5d, 6d]
gradient: autograd
steps: 500000
lr: 1e-5
decay: fiftieth
test_count: 100000
seed: 0..2
