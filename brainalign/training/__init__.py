"""The loop that every method shares, with its optimisers, fast paths and checkpoints."""
