"""The stored format, and how it is written and read."""
