# The Fourier series of Geist et al. (ICML 2024), on a hundred functions of each length.
task: fourier
terms: 1..6
representation: [euler, rotvec, quat, 6d, 9d]
sign: [half-space, random, augmented]
seed: 0..99
