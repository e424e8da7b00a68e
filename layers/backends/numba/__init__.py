"""Compiles traced formulas for the CPU."""
