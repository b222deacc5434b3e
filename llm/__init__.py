"""Model calls: provider connections, one adapter for each API (see `api.py`), prompt compaction and prices."""
