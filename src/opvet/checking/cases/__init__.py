"""Case sources: everything that decides what a kernel is called with. None calls a kernel."""
