"""Recurrent networks as plain values: what follows from their parameters' names, and what a call computes."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

Cell = Literal["tanh", "relu", "lstm", "gru", "lbr_gru"]
"""PyTorch's GRU is "lbr_gru": its linear map comes before its reset gate."""

GATES: dict[Cell, int] = {"tanh": 1, "relu": 1, "lstm": 4, "gru": 3, "lbr_gru": 3}
MATRICES = ("weight_ih", "weight_hh", "weight_hr")
_LSTM_ROLES = ("weight_hr", "weight_peephole")
_ROLES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", *_LSTM_ROLES)
_NAME = re.compile(rf"({'|'.join(_ROLES)})_l(0|[1-9][0-9]{{0,8}})(_reverse)?")

Shape = tuple[int, ...]


def parameter_name(role: str, layer: int, is_reverse: bool) -> str:
    return f"{role}_l{layer}{'_reverse' * is_reverse}"


def scale_name(matrix: str) -> str:
    return f"the scale of {matrix}"


class Network(NamedTuple):
    cell: Cell
    input_size: int
    hidden_size: int
    output_size: int
    """Of each direction. It differs from the hidden size only by a projection."""
    state_size: int
    """Of the initial h. A network in which it differs from the output size can take only one step."""
    layers: int = 1
    directions: tuple[bool, ...] = (False,)
    """Whether each runs in reverse."""
    roles: tuple[str, ...] = _ROLES[:4]
    """The parameters that each layer has in each direction."""

    @property
    def states(self) -> tuple[str, ...]:
        return ("h", "c") if self.cell == "lstm" else ("h",)

    @property
    def cells(self) -> int:
        return self.layers * len(self.directions)

    @property
    def y_size(self) -> int:
        return len(self.directions) * self.output_size

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return _parameter_names(self)

    def shape_of(self, role: str, layer: int) -> Shape:
        rows = GATES[self.cell] * self.hidden_size
        return {
            "weight_ih": (rows, self.y_size if layer else self.input_size),
            "weight_hh": (rows, self.state_size),
            "weight_hr": (self.output_size, self.hidden_size),
            "weight_peephole": (3, self.hidden_size),
        }.get(role, (rows,))

    def parameter_shapes(self) -> dict[str, Shape]:
        return {
            parameter_name(role, layer, is_reverse): self.shape_of(role, layer)
            for layer in range(self.layers)
            for is_reverse in self.directions
            for role in self.roles
        }

    def state_shapes(self, batch: Shape, is_initial: bool) -> dict[str, Shape]:
        sizes = self.state_size if is_initial else self.output_size, self.hidden_size
        return {name: (self.cells, *batch, size) for name, size in zip(self.states, sizes, strict=False)}


@functools.lru_cache(maxsize=256)
def _parameter_names(network: Network) -> tuple[str, ...]:
    return tuple(network.parameter_shapes())


def network_of(cell: Cell, shapes: Mapping[str, Shape], state_size: int | None = None) -> Network:
    """Checks the parameters' names and shapes."""
    layers, directions, roles = _structure(cell, shapes)
    first = {role: parameter_name(role, 0, directions[0]) for role in roles}
    for name in (first[role] for role in MATRICES if role in roles):
        if len(shapes[name]) != 2 or not shapes[name][0]:
            raise ValueError(f"{name} has shape {shapes[name]}; it must be a matrix with at least one row")
    rows, input_size = shapes[first["weight_ih"]]
    hidden_size, rest = divmod(rows, GATES[cell])
    if rest:
        raise ValueError(f"{first['weight_ih']} has {rows} rows; it must have as many for each of {GATES[cell]} gates")
    output_size = shapes[first["weight_hr"]][0] if "weight_hr" in roles else hidden_size
    network = Network(cell, input_size, hidden_size, output_size, state_size or output_size, layers, directions, roles)
    for name, shape in network.parameter_shapes().items():
        if shapes[name] != shape:
            raise ValueError(
                f"{name} has shape {shapes[name]}; it must be {shape}, since {first['weight_ih']} has "
                f"{GATES[cell]} × {hidden_size} rows and each direction has {output_size} outputs"
            )
    return network


def _structure(cell: Cell, shapes: Mapping[str, Shape]) -> tuple[int, tuple[bool, ...], tuple[str, ...]]:
    """The layers, directions and roles that the names speak of."""
    known = [role for role in _ROLES if cell == "lstm" or role not in _LSTM_ROLES]
    found = []
    for name in shapes:
        match = _NAME.fullmatch(name) if isinstance(name, str) else None
        if not match or match[1] not in known:
            raise ValueError(
                f"weights has the key {name!r}; each must be one of {', '.join(known)}, "
                "with an ending such as _l0 or _l1_reverse"
            )
        found.append((match[1], int(match[2]), bool(match[3])))
    used_roles, used_layers, used_directions = zip(*found or [("weight_ih", 0, False)], strict=True)
    layers, directions = max(used_layers) + 1, tuple(sorted(set(used_directions)))
    roles = tuple(role for role in known if role in used_roles or role in MATRICES[:2])
    for name in (parameter_name(role, n, way) for n in range(layers) for way in directions for role in roles):
        if name not in shapes:
            raise ValueError(f"weights has no {name}; every layer needs {', '.join(roles)} in each direction")
    return layers, directions, roles


@dataclass(frozen=True)
class RecurrentProblem:
    driver: ClassVar[str] = "rnn"
    network: Network
    steps: int
    batch: int
    has_attention: bool = False
    is_quantized: bool = False

    @property
    def flags(self) -> dict[str, str]:
        """What the problem string leaves out."""
        net = self.network
        algorithm = net.cell.replace("gru", "augru") if self.has_attention else net.cell
        direction = "concat" if len(net.directions) > 1 else "right2left" if net.directions[0] else "left2right"
        switches = {
            "with-projection": "weight_hr" in net.roles,
            "with-peephole": "weight_peephole" in net.roles,
            "with-int8": self.is_quantized,
        }
        return {"alg": algorithm, "direction": direction, **{name: "true" for name, is_on in switches.items() if is_on}}

    @property
    def multiply_adds(self) -> int:
        shapes = self.network.parameter_shapes().items()
        return self.steps * self.batch * sum(shape[0] * shape[1] for name, shape in shapes if name.startswith(MATRICES))

    def __str__(self) -> str:
        net = self.network
        return (
            f"l{net.layers}t{self.steps}mb{self.batch}"
            f"sic{net.state_size}slc{net.input_size}dhc{net.hidden_size}dic{net.output_size}"
        )
