"""Detection of the rotational symmetry of one point cloud. Its modules import Numba."""
