"""From single trials to the rows that a model sees."""
