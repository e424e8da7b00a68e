# The sweep behind the search in results/.
plugins: examples/wahba.py
task: wahba
steps: 20
gradient: [autograd, rpmg]
seed: [0, 1]
search: {trials: 3, parallel: 2, space: {lr: "log:1e-3:1e-1", lam: "log:0.001:1"}}
