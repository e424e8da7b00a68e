"""Scheduling of a sweep's trials, in this process or on Ray, and storage of their results."""
