"""The command line. Each command imports its dependencies lazily, so that start-up is fast."""

from .application import app, main

__all__ = ["app", "main"]
