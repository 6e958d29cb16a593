"""Scheduling work on cards and running it in processes, for `check`, `run` and `gate` alike."""
