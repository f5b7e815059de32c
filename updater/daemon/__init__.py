"""Wiring and time: what runs when, who leads, and how the process is seen from outside."""
