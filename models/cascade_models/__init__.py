"""Turns a model and samples into a bundle, and measures bundles."""
