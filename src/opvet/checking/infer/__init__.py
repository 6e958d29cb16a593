"""Working out what a reference takes, from an example and by trying it. No kernel is called."""
