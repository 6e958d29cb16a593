"""Standalone scripts that show a finding without opvet."""
