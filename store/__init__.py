"""Postgres. Each module is plain functions over one group of tables; none checks permissions."""
