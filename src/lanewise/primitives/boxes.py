"""What planners need to have boxes of images staged."""

from lanewise.codegen.memory import MAX_SHUFFLED_STRIDE
from lanewise.core.tensor import Tensor
from lanewise.kernels.boxes import Images
from lanewise.primitives.planner import Planner, view_of


def images_of(tensor: Tensor, dilation: int = 1) -> Images:
    """The tensor is [leading…, image, spatial…, channel], and the pixels of a stretch lie a dilation apart."""
    step, channel_step = tensor.strides[-2] * dilation, tensor.strides[-1]
    is_transposed = (channel_step != 1 or tensor.shape[-1] == 1) and 0 < step <= MAX_SHUFFLED_STRIDE
    return Images(view_of(tensor, -1), step if is_transposed else None)


def is_readable(planner: Planner, tensor: Tensor) -> bool:
    """Whether boxes of it can be read in place."""
    return tensor.dtype == planner.real and tensor.strides[-1] == 1
