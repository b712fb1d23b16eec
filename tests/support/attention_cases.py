"""Calls that between them reach every form of attention's kernels."""

import numpy as np

from lanewise.reference.attention import attention
from support.arrays import Form, dense, guarded, normal
from support.calls import Call


class AttentionCall(Call):
    def arrays(self, values=normal, side="end"):
        """A mask has stretches of keys that it hides, keeps and mixes, and hides all from the first of several rows."""
        arrays = Call(*self._replace(inputs=self.inputs[:3])).arrays(values, side)
        if len(self.inputs) > 3:
            form = self.inputs[3]
            added = normal(*form.shape or [1], seed=7)
            keys = added.shape[-1]
            added[added < -0.5], added[..., : keys // 3], added[..., keys - keys // 3 :] = -np.inf, 0, -np.inf
            if added.size > keys > 0:
                added.reshape(-1, keys)[0] = -np.inf
            added = added.reshape(form.shape)
            arrays.inputs.append(guarded(form, added > -np.inf if form.dtype is np.bool_ else added, side))
        return arrays

    def _reference(self, inputs):
        return attention(*inputs, **{name: value for name, value in self.options.items() if name != "dtype"})


def by_token(*shape, **details):
    """A view of [batch, length, heads, size]."""
    return Form(shape, (0, 2, 1, 3), **details)


def truths(*shape, **details):
    return Form(shape, dtype=np.bool_, **details)


def case(heads, queries, keys, size, *mask, group=1, value_size=None, layout=dense, skip=None, out=None, **options):
    q, k = layout(2, heads * group, queries, size), layout(2, heads, keys, size)
    v = layout(2, heads, keys, value_size or size)
    return AttentionCall("attention", (q, k, v, *mask), options, False, skip, out)


CASES = {
    "panels": case(1, 150, 101, 19, group=2, value_size=27, skip=dense(27)),
    "panels, causal": case(1, 128, 300, 16, is_causal=True, scale=-0.3),
    "panels, boolean mask": case(1, 61, 400, 19, truths(61, 400)),
    "panels, padding mask and far-apart values": case(8, 31, 400, 32, dense(2, 1, 1, 400), layout=by_token),
    "rows": case(2, 1, 1300, 40, layout=by_token, skip=dense(40)),
    "rows, grouped and masked": case(1, 1, 700, 19, truths(2, 1, 1, 700), group=4, value_size=70),
    "rows, causal and masked": case(2, 2, 300, 19, dense(2, 300), group=21, is_causal=True),
}
