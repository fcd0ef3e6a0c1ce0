"""Fits the codec of a cut."""
