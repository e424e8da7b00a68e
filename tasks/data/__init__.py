"""Data loading, validation, splitting and caching that the task families share."""
