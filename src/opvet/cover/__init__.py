"""Coverage data read from any source, the changed-line gate, tracefiles and HTML."""
