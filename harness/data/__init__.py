"""The implementations of the `rotbench data` commands."""
