"""What a peer raises. Imports no NumPy, so that oneDNN's loader can use it."""


class UnsupportedError(Exception):
    """The peer cannot compute this problem."""
