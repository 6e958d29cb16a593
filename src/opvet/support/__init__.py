"""What a chip claims to support, and whether it does."""
