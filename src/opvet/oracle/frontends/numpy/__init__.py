"""References written with NumPy."""
