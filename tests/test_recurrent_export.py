"""Recurrent networks, used from C."""

import numpy as np
import pytest
from support.c_programs import build_program, run_program
from support.networks import BOTH, Case, arrays_of

import lanewise as lw
from lanewise.targets import host_target

# Usage: main THREADS. It reads its inputs from files, and writes y.
PROGRAM = r"""
#include "layer.h"

#define LOAD(name, type) \
    static type name[lw_layer_##name##_SIZE]; \
    if (fread(name, sizeof name, 1, fopen(#name, "rb")) != 1) return 1

int main(int count, char **arguments) {
    LOAD(x, float); LOAD(h, float); LOAD(c, float); LOAD(lengths, uint64_t);
    static float y[lw_layer_y_SIZE];
    lw_layer_handle *handle;
    if (lw_layer_create(&handle, "layer.weights", atoi(arguments[count - 1]))) return 1;
    if (lw_layer_run(handle, x, h, c, lengths, y)) return 1;
    lw_layer_destroy(handle);
    return fwrite(y, sizeof y, 1, fopen("y", "wb")) != 1;
}
"""


@pytest.mark.parametrize("name", dict.fromkeys([host_target().name, "rvv128"]))
def test_an_exported_network_gives_the_same_bits_on_any_number_of_threads(tmp_path, name):
    case = Case("lstm", hidden=200, directions=BOTH, given=("state", "lengths"))
    layer, inputs = case.layer(), case.inputs()
    files = lw.export(layer, tuple(inputs.values()), tmp_path, target=name)
    for key, array in layer.inputs(**inputs).items():
        array.tofile(tmp_path / key)
    program = build_program(tmp_path, name, PROGRAM, files.object)
    with lw.target(name):
        expected = np.concatenate([array.ravel() for array in arrays_of(layer(**inputs))])
    for threads in (1, 3):
        run_program(program, name, threads)
        np.testing.assert_array_equal(np.fromfile(tmp_path / "y", np.float32), expected)
