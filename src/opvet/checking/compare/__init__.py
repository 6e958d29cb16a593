"""Comparing what a kernel gave with what the reference expects."""
