"""Builds a small cascade and runs a fleet of real processes on this machine."""
