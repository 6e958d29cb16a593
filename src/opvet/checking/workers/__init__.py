"""The command's worker processes, which keep a crash or a hang to one cell."""
