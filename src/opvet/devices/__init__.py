"""The accelerators of this machine, and the variables that hand them to a process."""
