"""Compiles traced formulas for a GPU."""
