"""`opvet shadow`: judging the operator calls of a running PyTorch program."""
