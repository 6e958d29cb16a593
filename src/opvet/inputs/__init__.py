"""The model of a kernel's inputs: shapes and attributes, and the values that fill them."""
