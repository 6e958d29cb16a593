"""The catalogue in JAX, by family."""
