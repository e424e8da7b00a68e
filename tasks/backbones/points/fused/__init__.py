"""The layers of the PointNets, fused into CPU kernels."""
