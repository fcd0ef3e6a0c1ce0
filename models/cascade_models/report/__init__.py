"""Sets a cascade beside its alternatives, as a table and as a page."""
