"""Temporal and Postgres as child processes, so that one command is a whole installation."""
