"""Single-view 3D reconstruction, from one image to a textured surface in the camera frame."""
