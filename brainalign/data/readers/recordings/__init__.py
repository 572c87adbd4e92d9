"""The reader of a lab's own epochs and continuous recordings."""
