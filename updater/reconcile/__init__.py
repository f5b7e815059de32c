"""One reconcile of a workload and those that move with it. `reconciler.py` has the whole path."""
