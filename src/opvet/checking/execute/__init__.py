"""The one path by which a kernel is called, in guarded buffers, and its outcome typed."""
