"""The loop over a cell's cases, the diagnosis of failures, and the cell's result."""
