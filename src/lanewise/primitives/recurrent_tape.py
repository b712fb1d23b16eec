"""What a recurrent network keeps for its gradients. The layout is the same on every target."""

from typing import NamedTuple

from lanewise.core.dtypes import FLOAT32, DType, promote
from lanewise.core.recurrence import Network, RecurrentProblem
from lanewise.core.tensor import Tensor
from lanewise.kernels.cells import tape_row
from lanewise.primitives.flat_results import dense


def _gate_dtype(dtype: DType) -> DType:
    """In 16 bits, a gate near 1 would lose its derivative."""
    return promote([dtype, FLOAT32])


def tape_size(network: Network, rows: int, dtype: DType) -> int:
    """In elements of the network's type, for so many steps of all sequences together."""
    gates = network.cells * sum(tape_row(network).values()) * _gate_dtype(dtype).itemsize // dtype.itemsize
    return rows * (gates + (network.layers - 1) * network.y_size)


class Tape(NamedTuple):
    gates: Tensor
    """[layer and direction, time, batch, row]."""
    between: Tensor
    """The output of each layer but the last: [layer, time, batch, feature]."""

    @classmethod
    def within(cls, flat: Tensor, problem: RecurrentProblem) -> Tape:
        """`flat` is contiguous."""
        network, dtype, sequences = problem.network, _gate_dtype(flat.dtype), (problem.steps, problem.batch)
        gates = dense(flat._replace(dtype=dtype), (network.cells, *sequences, sum(tape_row(network).values())))
        width = dtype.itemsize // flat.dtype.itemsize
        between = dense(flat.narrow(0, gates.size * width, 0), (network.layers - 1, *sequences, network.y_size))
        return cls(gates._replace(offset=flat.offset // width), between)
