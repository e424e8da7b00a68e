"""Losses: per-sample measures of a prediction's error."""

from .base import FunctionLoss, Loss, LossFunction

__all__ = ["FunctionLoss", "Loss", "LossFunction"]
