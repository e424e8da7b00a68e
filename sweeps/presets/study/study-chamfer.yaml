# The study's twenty seeds under the chamfer loss. Needs data=<aligned ModelNet40>.
task: self-supervised
category: [airplane, chair, toilet]
gradient: [autograd, rpmg]
seed: 0..19
