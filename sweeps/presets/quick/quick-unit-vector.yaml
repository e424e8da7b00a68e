# The five gradients for a direction, on generated bottles.
task: unit-vector
gradient: [autograd, inf, mg, pmg, rpmg]
