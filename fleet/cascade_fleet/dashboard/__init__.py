"""The live page and the Prometheus endpoint."""
