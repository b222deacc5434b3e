"""The `taskloom` command. Its modules use `lazy import` for all that `--help` does not need."""
