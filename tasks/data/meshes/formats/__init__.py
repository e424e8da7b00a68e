"""Parsers from the bytes of a shape file to vertices and triangles.

OBJ, OFF, PLY and STL have custom parsers, because trimesh misreads valid files and accepts
truncated ones, tinyobjloader reads a corrupt number as 0, and plyfile is many times slower.
"""
