# MG, PMG and RPMG × τ × λ on generated chairs.
task: pointcloud
gradient: [mg, pmg, rpmg]
tau: [0.05, 0.25, auto, gt]
lam: [0.01, "geometric:1:0.01"]
