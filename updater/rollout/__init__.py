"""Takes an update set from its first write to its verdict, and back if need be. `machine.py` has the states."""
