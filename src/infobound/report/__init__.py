"""Terminal, plots and HTML: three views of the same results."""
