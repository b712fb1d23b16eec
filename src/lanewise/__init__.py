"""Deep-learning primitives for CPUs, generated as machine code from Python."""

__version__ = "0.1.0"
