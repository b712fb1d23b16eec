"""The recurrent kernel. It walks blocks of units, multiplies each by tiles of rows, and runs the formula on them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.memory import CACHE_LINE, Pointer
from lanewise.codegen.typed import typed_pointer
from lanewise.codegen.types import I32
from lanewise.codegen.values import Index, Truth, Value, ceil_div, minimum, select
from lanewise.codegen.words import sum_type
from lanewise.kernels.cells import FORMULAS, Terms
from lanewise.kernels.quantize_rows import quantize_row
from lanewise.kernels.recurrence import PLANES, Direction, Recurrence
from lanewise.kernels.recurrent_tiles import Operands, multiply_block


class Share(NamedTuple):
    first: Index
    size: Index

    @classmethod
    def of(cls, number: Index, parts: Index, total: Index) -> Share:
        """One of nearly equal parts."""
        size, extra = total // parts, total % parts
        return cls(number * size + minimum(number, extra), size + select(number < extra, 1, 0))


def recur(k: Kernel, spec: Recurrence) -> None:
    run_stages(k, spec, _Forward)


def run_stages(k: Kernel, spec: Recurrence, kind: type[StagePass]) -> None:
    round, which, row_block, part = k.unravel(k.task, [spec.rounds, spec.direction_count, spec.row_blocks, spec.slices])
    direction, rows = _either(which == 0, *spec.directions), Share.of(row_block, spec.row_blocks, spec.batch)
    stages, moments = len(spec.products), spec.moments // spec.rounds
    for moment in k.range(round * moments, (round + 1) * moments):
        for stage in k.switch(moment % stages, range(stages)):
            kind(k, spec, direction, rows, moment // stages, stage).run(part)


def _either(is_first: Truth, first: Any, second: Any) -> Any:
    """Chooses between two parts of a spec that differ only in their run-time integers."""
    if isinstance(first, tuple):
        return tuple.__new__(type(first), [_either(is_first, *pair) for pair in zip(first, second, strict=True)])
    return select(is_first, first, second) if isinstance(first, Value) else first


class StagePass(ABC):
    """One product and its formula, at one step. Rows count from the task's first."""

    def __init__(self, k: Kernel, spec: Recurrence, way: Direction, rows: Share, step: Index, number: int) -> None:
        self.k, self.spec, self.direction, self.rows, self.step = k, spec, way, rows, step
        self.product, self.matrix = spec.products[number], way.parameters.matrices[number]
        self.is_first, self.is_last = number == 0, number == len(spec.products) - 1
        sums, self.staged, row_scales = (block.of(k.real) for block in k.scratch(spec.scratch_sizes(k.target)))
        self.sums, self.row_scales = sums.of(sum_type(self.product.words) if self.product.words else k.real), row_scales
        self.depth = ceil_div(self.product.depth, self.product.group)
        self.block_units, self.block_columns = self.product.tile.vectors * k.lanes, self.product.block_vectors * k.lanes

    def run(self, part: Index) -> None:
        k = self.k
        with k.when(self._has_factor()):
            self._stage_rows()
        blocks = Share.of(part, self.spec.slices, ceil_div(self.product.units, self.block_units))
        tiles, block_size = ceil_div(self.rows.size, self.product.tile.rows), self.block_columns * self.depth
        # Each step starts with the weights that the last one ended on, which are still in cache.
        is_backward = (self.step & 1) != 0
        start, stride = blocks.first + select(is_backward, blocks.size - 1, 0), select(is_backward, -1, 1)
        for index in k.range(blocks.size):
            block = start + index * stride
            weights = k.array(self.matrix.panels) + block * block_size
            upcoming = weights + select(index + 1 < blocks.size, stride * block_size, 0)
            for number in k.range(tiles):
                tile, line = Share.of(number, tiles, self.rows.size), number * (CACHE_LINE // weights.element.bytes)
                for row in k.range(tile.first, tile.first + tile.size):
                    self._fetch_terms(row, block * self.block_units)
                # The first few tiles each fetch one cache line of the next block for each step of depth.
                is_fetching = line < self.product.tile.width * k.lanes
                fetched = weights.at(select(is_fetching, (upcoming + line).address, weights.address))
                rows = self.staged + tile.first * self.spec.pitch
                operands = Operands(rows, self.spec.pitch, tile.size, self.depth, weights, fetched, self.sums)
                with k.when(self._has_factor()):
                    multiply_block(k, self.product, self.matrix.panels.dtype, operands)
                units = minimum(self.product.units - block * self.block_units, self.block_units)
                for m in k.range(tile.size):
                    for offset in k.range(0, units if self.block_units > k.lanes else k.lanes, k.lanes):
                        self._finish(tile.first + m, block, offset, self.sums + m * self.block_columns)

    def _has_factor(self) -> Truth:
        """Without one, the sums hold anything."""
        return True

    @abstractmethod
    def _factor(self, row: Index) -> Pointer:
        """A row of what the weights multiply."""

    @abstractmethod
    def _fetch_terms(self, row: Index, unit: Index) -> None:
        """They arrive while the tile is multiplied."""

    @abstractmethod
    def _finish(self, row: Index, block: Index, offset: Index, sums: Pointer) -> None:
        """One vector of a block's units."""

    def _at(self, view: View, outer: Index, row: Index) -> Pointer:
        return self.k.array(view) + offset_of((outer, self.rows.first + row), view.strides)

    def _taped(self, name: str, row: Index) -> Pointer:
        assert self.direction.tape
        return self._at(self.direction.tape, self.step, row) + dict(self.spec.tape_places)[name]

    def _attention(self, row: Index) -> Value | None:
        return self._at(self.direction.attention, self.step, row)[0] if self.direction.attention else None

    def _is_within_length(self, row: Index, step: Index) -> Truth:
        lengths, time = self.spec.lengths, self.direction.first_time + step * self.direction.time_step
        return lengths is None or time < self._at(lengths, 0, row)[0]

    def _counts(self, unit: Index) -> Iterator[Index | None]:
        """Of the lanes that hold units, for rows that end with their last."""
        left = self.product.units - unit
        return (None if is_whole else left for is_whole in self.k.cases(left >= self.k.lanes))

    def _stage_rows(self) -> None:
        """One quick pass fetches what other cores wrote, and gives it the type that tiles read."""
        k, product = self.k, self.product
        for row in k.range(self.rows.size):
            source, place = self._factor(row), self.staged + row * self.spec.pitch
            if product.words:
                place = typed_pointer(place.address, product.words.a)
            if self.matrix.scales:
                self.row_scales[row] = quantize_row(k, source, 1, product.depth, place, product.flip_offset)
            elif product.words:  # zeros complete the last word
                for first, count in k.chunks(0, product.depth, k.lanes):
                    (place + first).store((source + first).load(count, fill=0))
            else:
                for first in k.range(0, product.depth, k.lanes):
                    (place + first).store((source + first).load())


class _Forward(StagePass):
    def _factor(self, row: Index) -> Pointer:
        return self._memory(self.product.stage.factor, row)

    def _memory(self, name: str, row: Index, later: int = 0) -> Pointer:
        """Where this step, or a later one, reads it."""
        plane = PLANES.index("odd h") * (self.step + later & 1) if name == "h" else PLANES.index(name)
        return self._at(self.direction.memory, plane, row)

    def _gate_offsets(self, unit: Index) -> list[Index]:
        """In the inputs' products and the bias. A projection has neither."""
        stage = self.product.stage
        gates = range(stage.first_gate, stage.first_gate + stage.gates) if stage.matrix == "weight_hh" else ()
        return [gate * self.product.units + unit for gate in gates]

    def _fetch_terms(self, row: Index, unit: Index) -> None:
        for offset in self._gate_offsets(unit):
            (self._at(self.direction.inputs, self.step, row) + offset).prefetch(self.block_units)
        if self.is_last:
            (self._at(self.direction.y, self.step, row) + unit).prefetch(self.block_units, write=True)
        for name in self._kept:
            (self._taped(name, row) + unit).prefetch(self.block_units, write=True)

    @property
    def _kept(self) -> tuple[str, ...]:
        return self.product.stage.kept if self.direction.tape else ()

    def _finish(self, row: Index, block: Index, offset: Index, sums: Pointer) -> None:
        """A sequence that has ended, or in reverse has not begun, keeps its state and gives zeros."""
        k, unit = self.k, block * self.block_units + offset
        for is_live in k.cases(self._is_within_length(row, self.step)):
            state = {"h": (self._memory("h", row) + unit).load()} if self.is_last else {}
            if is_live:
                found = FORMULAS[self.product.stage.formula](self._terms(row, block, offset, sums))
                found, state = found | {f"old {name}": vector for name, vector in state.items()}, found
            else:
                found = dict.fromkeys(("h", *self._kept), k.constant(0, k.real.vector(k.lanes)))
            for name in filter(PLANES.__contains__, state):
                (self._memory(name, row, later=1) + unit).store(state[name])
            y = [(self._at(self.direction.y, self.step, row), found["h"])] if self.is_last else []
            for count in self._counts(unit):
                for start, vector in (*y, *((self._taped(name, row), found[name]) for name in self._kept)):
                    (start + unit).store(vector, count)

    def _terms(self, row: Index, block: Index, offset: Index, sums: Pointer) -> Terms:
        k, direction, (_, bias, peepholes) = self.k, self.direction, self.direction.parameters
        unit = block * self.block_units + offset
        offsets, products = self._gate_offsets(unit), []
        for gate in range(self.product.stage.gates):
            column = gate * self.block_units + offset
            total = (sums + column).load()
            if self.matrix.column_sums:
                column_sums = k.array(self.matrix.column_sums).of(I32) + block * self.block_columns
                total -= (column_sums + column).load() * self.product.flip_offset
            if self.matrix.scales:
                scales = (k.array(self.matrix.scales) + gate * self.product.units + unit).load()
                total = total.to(k.real) * scales * self.row_scales[row]
            products.append(total + (k.array(bias) + offsets[gate]).load() if bias and offsets else total)
        return Terms(
            inputs=[(self._at(direction.inputs, self.step, row) + at).load() for at in offsets],
            products=products,
            read=lambda name: (self._memory(name, row) + unit).load(),
            peepholes=[(k.array(peepholes) + at).load() for at in offsets[:3]] if peepholes else [],
            attention=self._attention(row),
        )
