"""A throwaway cluster and registry, for the demo, the tests and the benchmarks. Only the node is simulated."""
