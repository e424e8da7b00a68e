"""A category's shapes as point clouds, with their duplicate, alignment and symmetry checks."""
