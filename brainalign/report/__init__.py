"""One self-contained page of figures for a run or a study."""
