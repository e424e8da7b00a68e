"""Aggregates stored trials into scores, significance tests and ranks."""
