"""Problems and solutions in KernelBench's format. A solution runs in a process of its own."""
