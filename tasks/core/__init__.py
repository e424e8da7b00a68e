"""The interfaces between a task and the trainer."""
