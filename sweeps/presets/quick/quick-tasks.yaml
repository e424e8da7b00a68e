# 9D and RPMG-9D on three tasks at once, with ranks across them.
task: [pointcloud, self-supervised, relocalization]
steps: 500
gradient: [autograd, rpmg]
