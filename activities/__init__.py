"""The implementations of `workflows/stubs.py`: adapters between Temporal and the packages that do the work."""
