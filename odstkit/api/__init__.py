"""What the command line, the widgets and the notebooks call."""
