# 9D, 9D-Inf and RPMG-9D on a generated room.
task: relocalization
steps: 800
representation: 9d
gradient: [autograd, inf, rpmg]
