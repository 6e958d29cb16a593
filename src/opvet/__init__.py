"""opvet tells whether a change to a deep-learning kernel is safe to merge."""

__version__ = "0.1.0"
