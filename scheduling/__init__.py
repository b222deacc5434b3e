"""The runs of scheduled tasks, and their Temporal Schedules."""
