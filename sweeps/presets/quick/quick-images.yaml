# 9D, 9D-Inf and RPMG-9D on generated images with a CSV file of labels.
task: images
steps: 1200
representation: 9d
gradient: [autograd, inf, rpmg]
