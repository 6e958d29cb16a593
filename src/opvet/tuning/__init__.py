"""Which convolutions MIOpen has tuned, told from its databases without a GPU."""

from opvet.tuning.workload import convolutions

__all__ = ["convolutions"]
