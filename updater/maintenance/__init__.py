"""When a workload may be changed: triggers and freezes."""
