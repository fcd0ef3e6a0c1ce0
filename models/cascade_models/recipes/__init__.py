"""Recipes for the networks of Leroux et al. (2017), and for the demo's model."""
