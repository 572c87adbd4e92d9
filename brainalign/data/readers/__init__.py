"""From files in each layout to single trials."""
