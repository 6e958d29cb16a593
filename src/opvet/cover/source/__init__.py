"""What a source file says for itself: its functions, kernels, comments and markers."""
