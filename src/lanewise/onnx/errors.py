"""Why a model is refused."""


class InvalidModelError(ValueError):
    """The file is truncated, or contradicts itself or the ONNX standard."""


class UnsupportedModelError(ValueError, NotImplementedError):
    """The model may be valid, but lanewise cannot compute it."""
