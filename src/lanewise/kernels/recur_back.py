"""The recurrent kernel, run back through time. It leaves the gradients of every step's products."""

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, Truth, Value, select
from lanewise.kernels.cell_gradients import FORMULAS, Flow
from lanewise.kernels.recur import StagePass, run_stages
from lanewise.kernels.recurrence import PLANES, Recurrence


def recur_back(k: Kernel, spec: Recurrence) -> None:
    run_stages(k, spec, _Backward)


class _Backward(StagePass):
    """A first stage multiplies what the last step found. It runs once more at the end, when no sequence is live."""

    def _has_factor(self) -> Truth:
        return not self.is_first or self.step > 0

    def _factor(self, row: Index) -> Pointer:
        return self._gradient(self.product.stage.factor, row, self.step - int(self.is_first))

    def _gradient(self, name: str, row: Index, step: Index) -> Pointer:
        return self._at(self.direction.inputs, step, row) + dict(self.spec.gradient_places)[name]

    def _carried(self, name: str, row: Index) -> Pointer:
        return self._at(self.direction.memory, PLANES.index(name), row)

    def _fetch_terms(self, row: Index, unit: Index) -> None:
        for name, _ in self.spec.tape_places:
            (self._taped(name, row) + unit).prefetch(self.block_units, level=2)
        for name in self.product.stage.kept:
            (self._gradient(name, row, self.step) + unit).prefetch(self.block_units, write=True)
        if self.is_first:
            (self._at(self.direction.y, self.step, row) + unit).prefetch(self.block_units, level=2)

    def _finish(self, row: Index, block: Index, offset: Index, sums: Pointer) -> None:
        """Outside its length, a sequence only passes the state's gradient on."""
        k, stage, unit = self.k, self.product.stage, block * self.block_units + offset
        arriving = (sums + offset).load()
        if self.is_first:
            was_live = self._has_factor() & self._is_within_length(row, self.step - 1)
            arriving = select(was_live, arriving, 0) + (self._carried("h", row) + unit).load()
            (self._carried("h", row) + unit).store(arriving)
        with k.when(self.step < self.spec.steps):
            for is_live in k.cases(self._is_within_length(row, self.step)):
                for count in self._counts(unit):
                    zeros = dict.fromkeys(stage.kept, k.constant(0, arriving.type))
                    found = FORMULAS[stage.formula](self._flow(row, unit, count, arriving)) if is_live else zeros
                    for name in filter(PLANES.__contains__, found):
                        (self._carried(name, row) + unit).store(found[name])
                    for name in stage.kept:
                        (self._gradient(name, row, self.step) + unit).store(found[name], count)

    def _flow(self, row: Index, unit: Index, count: Index | None, arriving: Value) -> Flow:
        k, units, peepholes = self.k, self.product.units, self.direction.parameters.peepholes
        if self.is_first:
            arriving += (self._at(self.direction.y, self.step, row) + unit).load(count, fill=0)
        return Flow(
            arriving,
            carried=lambda name: (self._carried(name, row) + unit).load(),
            taped=lambda name: (self._taped(name, row) + unit).load(count, fill=0),
            peepholes=[(k.array(peepholes) + gate * units + unit).load() for gate in range(3)] if peepholes else [],
            attention=self._attention(row),
        )
