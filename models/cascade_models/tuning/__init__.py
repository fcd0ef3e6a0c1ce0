"""Orders operating points from safest to cheapest, on the tuning samples."""
