"""Linear algebra, rotation conversions, and the spaces that predictions lie in."""
