"""Measures the real command against the sandbox. `make bench` runs them."""
