"""One pass over one workload: decide, write, follow."""
