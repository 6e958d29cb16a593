"""Paddle-style operator tests."""
