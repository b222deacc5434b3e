"""Delivering a stream's messages. Each destination is a `Channel`, listed in `registry.py`."""
