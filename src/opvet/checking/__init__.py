"""Checking a kernel against a reference: cases, probes, shrinking and cells."""
