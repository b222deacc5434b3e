"""Running file and shell calls on a machine or in a sandbox."""
