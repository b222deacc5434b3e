"""Models and rules, with no I/O. Some defaults read the clock, so workflows pass their own time."""
