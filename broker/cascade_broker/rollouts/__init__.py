"""Bundles and orders on the broker, and how devices and workers fetch them. See docs/rollouts.md."""
