"""The catalogue in Paddle, by family. Standalone scripts quote these functions."""
