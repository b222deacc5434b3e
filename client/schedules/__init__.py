"""The use cases of scheduled tasks."""
