"""The pytest options that run Paddle-style test files unchanged."""
