# An object's rotation from its crop. Add data=<a BOP data set> and category=<an object's id>.
task: bop
steps: 600
seed: 0..2
vary:
  method:
    - {representation: [6d, 9d], gradient: autograd}
    - {representation: 9d, gradient: [rpmg, tpmg]}
