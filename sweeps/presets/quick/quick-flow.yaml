# 9D, 9D-Inf and RPMG-9D under the flow loss, on generated chairs.
task: pointcloud
loss: flow
representation: 9d
gradient: [autograd, inf, rpmg]
