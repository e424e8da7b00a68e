# Rotation representations compared as inputs, on five random functions.
task: fourier
representation: [euler, rotvec, quat, 6d, 9d]
sign: [half-space, random, augmented]
seed: 0..4
