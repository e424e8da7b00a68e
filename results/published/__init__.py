"""The scores that papers report, and the protocols that produced them."""

from .scores import PROTOCOLS, load_published_scores

__all__ = ["PROTOCOLS", "load_published_scores"]
