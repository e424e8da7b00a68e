# The inverse kinematics of Zhou et al. (CVPR 2019). Needs data=<CMU's Daz-friendly BVH files>.
task: inverse-kinematics
backbone: mlp-wide
representation: [euler, axis-angle, quat, 5d, 6d, 9d, 10d, 2vec, quadmobius]
gradient: autograd
batching: clip
steps: 2000000
lr: 1e-5
decay: none
