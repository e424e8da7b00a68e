"""Readers for the file formats of labeled images."""
