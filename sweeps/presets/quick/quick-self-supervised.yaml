# 9D, 9D-Inf and RPMG-9D under the chamfer loss, on one generated chair.
task: self-supervised
representation: 9d
gradient: [autograd, inf, rpmg]
