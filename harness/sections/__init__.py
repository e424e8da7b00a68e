"""Task-specific report sections, which pyproject.toml registers as entry points."""
