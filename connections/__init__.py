"""A process's connections to Postgres and Temporal, and its secret cipher."""
