"""The fleet folder: a secured broker's files and everybody's credentials."""
