"""Analysis of a source file: its functions, kernels, comments and markers."""
