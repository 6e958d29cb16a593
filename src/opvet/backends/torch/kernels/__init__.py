"""The framework's own kernels, named after catalogue operators. Scripts quote them."""
