"""Gradients: rules that derive the raw output's gradient from a loss on the prediction."""

from .base import Autograd, Context, Gradient, Inf

__all__ = ["Autograd", "Context", "Gradient", "Inf"]
