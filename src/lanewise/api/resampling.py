"""Transposed convolution, interpolation and channel moves."""

__all__: list[str] = []
