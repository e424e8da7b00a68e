"""The report: its tables, prose and HTML page."""
