"""Packs a recurrent network's parameters as its kernel reads them."""

import math
from collections.abc import Mapping

from lanewise.codegen.conversions import is_cheap_to_read
from lanewise.codegen.kernel import Runtime, View
from lanewise.core.dtypes import INT8, promote
from lanewise.core.layout import dense_strides
from lanewise.core.recurrence import GATES, Network, parameter_name, scale_name
from lanewise.core.tensor import Tensor
from lanewise.kernels.cell_gradients import backward_stages_of
from lanewise.kernels.cells import Stage, stages_of
from lanewise.kernels.fold import LONGEST_FLOAT32_SUM
from lanewise.kernels.recurrence import Matrix, Parameters, Product
from lanewise.primitives.flat_results import dense
from lanewise.primitives.panels import column_sums
from lanewise.primitives.planner import Planner, view_of
from lanewise.primitives.recurrent_blocking import CACHE_BYTES, choose_tile
from lanewise.primitives.staging import pack
from lanewise.primitives.words import choose_words, flip_offset


class Weights:
    """A `place` is a layer, and whether its direction is the reverse."""

    def __init__(self, planner: Planner, network: Network, arrays: Mapping[str, Tensor], goes_back: bool) -> None:
        self._planner, self._network, self._arrays, self._goes_back = planner, network, arrays, goes_back
        self._stages = stages = stages_of(network)
        matrices = tuple(stage.matrix for stage in stages)
        self._given = promote(tensor.dtype for name, tensor in arrays.items() if name.startswith(matrices))
        self._dtype = self._given if is_cheap_to_read(self._given, planner.target) else planner.real
        self.products = tuple(
            map(self._product, stages, backward_stages_of(network, "attention" in arrays) if goes_back else stages)
        )
        self.itemsize = max((p.words.b if p.words else self._dtype).itemsize for p in self.products)

    def given(self, role: str, place: tuple[int, bool]) -> Tensor | None:
        return self._arrays.get(parameter_name(role, *place))

    def matrix(self, role: str, place: tuple[int, bool]) -> tuple[Tensor, Tensor | None]:
        """And if it is quantised, a scale for each of its rows."""
        name = parameter_name(role, *place)
        matrix, scales = self._arrays[name], self._arrays.get(scale_name(name))
        return matrix, scales and scales.broadcast(matrix.shape[:1])

    def packed(self, place: tuple[int, bool]) -> Parameters:
        pairs = zip(self.products, self._stages, strict=True)
        matrices = tuple(self._pack_matrix(product, *self._part(stage, place)) for product, stage in pairs)
        bias = None if self._goes_back else self.given("bias_hh", place)
        return Parameters(matrices, self._padded(bias), self._padded(self.given("weight_peephole", place)))

    def _part(self, stage: Stage, place: tuple[int, bool]) -> tuple[Tensor, Tensor | None]:
        """What a stage multiplies by, as [gate, unit, depth], and its scales. Going back, all gates make one depth."""
        gates = GATES[self._network.cell] if stage.matrix == "weight_hh" else 1

        def of_stage(rows: Tensor) -> Tensor:
            return rows.split(0, gates, rows.shape[0] // gates).narrow(0, stage.first_gate, stage.gates)

        matrix, scales = self.matrix(stage.matrix, place)
        if self._goes_back:
            return of_stage(matrix).merge(0, 2).transpose(1, 0).insert(0), None
        return of_stage(matrix), scales and of_stage(scales)

    def _product(self, forward: Stage, stage: Stage) -> Product:
        matrix, scales = self._part(forward, (0, self._network.directions[0]))
        _, units, depth = matrix.shape
        x = self._arrays["x"]
        states = dense(x._replace(dtype=INT8 if scales else x.dtype), (*x.shape[:2], depth))
        words = choose_words(self._planner, states, matrix.transpose(1, 0, 2)._replace(dtype=self._given))
        return Product(
            stage,
            choose_tile(stage.gates, not words and self._dtype != self._planner.real, self._planner.target),
            Runtime(units),
            Runtime(depth),
            words,
            flip_offset(words, INT8) if words else 0,
            is_deep=depth > LONGEST_FLOAT32_SUM and not scales,
            prefetches=matrix.size * self._dtype.itemsize > CACHE_BYTES,
        )

    def _padded(self, source: Tensor | None) -> View | None:
        if source is None:
            return None
        place = dense(Tensor(0, (), (), 0, self._planner.real), source.shape)
        return view_of(pack(self._planner, source.size + self._planner.target.lanes, [(source, place)]))

    def _pack_matrix(self, product: Product, matrix: Tensor, scales: Tensor | None) -> Matrix:
        tile, words, group, (gates, units, depth) = product.tile, product.words, product.group, matrix.shape
        block = tile.vectors * self._planner.target.lanes
        source = matrix.split(0, gates // tile.gates, tile.gates)
        shape = (*source.shape[:2], math.ceil(units / block), block, math.ceil(depth / group), group)
        place = Tensor(0, shape, dense_strides(shape, (2, 0, 4, 1, 3, 5)), 0, words.b if words else self._dtype)
        copies = [(source, place)]
        for source_axis, place_axis, size, part in ((3, 4, depth, group), (2, 2, units, block)):
            whole, rest = divmod(size, part)
            copies = [
                (
                    what.narrow(source_axis, first * part, count * width).split(source_axis, count, width),
                    where.narrow(place_axis, first, count).narrow(place_axis + 1, 0, width),
                )
                for what, where in copies
                for first, count, width in ((0, whole, part), (whole, 1, rest))
            ]
        panels, sums = pack(self._planner, place.size, copies, zeroed=place.size > matrix.size), None
        if words:
            panels = panels._replace(dtype=words.word, offset=panels.offset // group)
        if words and product.flip_offset:
            each = dense(panels, (shape[0] * shape[2], tile.gates * block, 1, shape[4]))
            sums = view_of(column_sums(self._planner, each, words))
        return Matrix(view_of(panels), self._padded(scales), sums)
