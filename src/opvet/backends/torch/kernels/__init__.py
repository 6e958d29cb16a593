"""The catalogue in PyTorch, by family. Standalone scripts quote these functions."""
