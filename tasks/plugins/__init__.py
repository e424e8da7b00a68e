"""Loads the user's components, and fingerprints their code."""
