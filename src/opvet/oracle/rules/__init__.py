"""The primitives: how each passes on error, and its derivative."""
