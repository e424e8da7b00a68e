# The synthetic experiment of Peretroukhin et al. (RSS 2020).
task: wahba-pairs
backbone: pair-pointnet
max_angle: [10, 100, 180]
representation: [quat, 6d, 10d]
gradient: autograd
seed: 0..4
