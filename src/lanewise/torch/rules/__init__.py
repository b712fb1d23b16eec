"""What each ATen operator means in lanewise's functions. A rule refuses a case by raising ValueError or TypeError."""

from lanewise.torch.rules import elementwise, gradients, layers, moving, normalization
from lanewise.torch.rules.table import RULES

__all__ = ["RULES", "elementwise", "gradients", "layers", "moving", "normalization"]
