"""The oracle's number, and the arithmetic that it allows a correct kernel."""
