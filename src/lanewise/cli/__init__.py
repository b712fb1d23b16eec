"""The `lanewise` command, and the problem strings, workloads and timing that benchmarks share with it."""
