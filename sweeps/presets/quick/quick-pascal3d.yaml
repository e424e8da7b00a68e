# 9D, 9D-Inf and RPMG-9D on generated photos in PASCAL3D+'s format.
task: pascal3d
steps: 800
representation: 9d
gradient: [autograd, inf, rpmg]
