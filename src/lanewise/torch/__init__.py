"""The back end of `torch.compile(model, backend="lanewise")`. It only translates: the graph does the optimising."""

from lanewise.torch.backend import backend

__all__ = ["backend"]
