"""Reading and writing each kind of coverage data."""
