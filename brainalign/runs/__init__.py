"""One training run: its folder, its callbacks and its result."""
