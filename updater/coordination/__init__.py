"""Turns the workloads' decisions into update sets, and says when each may start. `starter.py` has that path."""
