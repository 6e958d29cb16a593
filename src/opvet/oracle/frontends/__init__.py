"""The languages in which a reference can be written."""
