"""The framework's own kernels, named after catalogue operators."""
