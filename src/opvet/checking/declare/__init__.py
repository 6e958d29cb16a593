"""What a user asks for: a kernel, its reference and its options, resolved into a target."""
