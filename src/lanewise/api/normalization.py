"""Softmax, norms and reductions."""

__all__: list[str] = []
