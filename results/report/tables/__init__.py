"""One module for each type of table."""
