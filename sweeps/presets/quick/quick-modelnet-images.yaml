# 9D, 9D-Inf and RPMG-9D on renders of generated chairs.
task: modelnet-images
views: 40
steps: 2000
representation: 9d
gradient: [autograd, inf, rpmg]
