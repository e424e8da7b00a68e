"""Multi-view collections of photos or mesh renders, and their train/test split."""
