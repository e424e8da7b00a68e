"""Representations: maps from a network's raw output to a rotation or a direction."""

from .base import Representation

__all__ = ["Representation"]
