"""Whole functions, used from C."""

import numpy as np
import pytest
from support.c_programs import build_program, run_program
from support.graphs import in_small_bands, normal

import lanewise as lw
from lanewise.runtime.export import Status
from lanewise.targets import host_target

# Usage: main THREADS. It runs twice, prints the status, and writes the results.
PROGRAM = r"""
#include "model.h"

#define ARRAY(name, type) static type name[lw_model_##name##_SIZE]
#define LOAD(name, type) ARRAY(name, type); if (fread(name, sizeof name, 1, fopen(#name, "rb")) != 1) return 1
#define SAVE(name) if (fwrite(name, sizeof name, 1, fopen(#name, "wb")) != 1) return 1

int main(int count, char **arguments) {
    LOAD(in_image, float); LOAD(in_rows, int64_t);
    ARRAY(out_features, float); ARRAY(out_scores, float);
    lw_model_handle *handle;
    if (lw_model_create(&handle, "model.weights", atoi(arguments[count - 1]))) return 1;
    lw_model_run(handle, in_image, (void *)in_rows, out_features, out_scores);
    printf("%d", lw_model_run(handle, in_image, (void *)in_rows, out_features, out_scores));
    lw_model_destroy(handle);
    SAVE(out_features); SAVE(out_scores);
    return 0;
}
"""
KERNEL, TABLE = normal(16, 16, 1, 1, seed=1) / 4, normal(10, 16, seed=2)


def model(image, rows):
    features = lw.relu(lw.conv(lw.relu(lw.conv(image, KERNEL)), KERNEL) + image)
    pooled = lw.adaptive_avg_pool(features, 1).reshape(1, 16)
    return {"features": features, "scores": lw.softmax(lw.take(TABLE, rows) * pooled)}


@pytest.mark.parametrize("name", dict.fromkeys([host_target().name, "rvv128"]))
def test_an_exported_function_with_several_inputs_and_results(tmp_path, name):
    image, rows = normal(1, 16, 40, 40), np.array([9, -10, 4])
    with in_small_bands(), lw.target(name):
        assert "depth first" in lw.jit(model).explain(image, rows)
        files = lw.export(lw.jit(model), (image, rows), tmp_path, target=name, name="model")
    program = build_program(tmp_path, name, PROGRAM, files.object)
    image.tofile(tmp_path / "in_image")
    rows.tofile(tmp_path / "in_rows")
    for threads in (1, 3):
        assert int(run_program(program, name, threads)) == Status.OK
        for key, expected in model(image, rows).items():
            np.testing.assert_allclose(np.fromfile(tmp_path / f"out_{key}", np.float32), expected.ravel(), atol=1e-5)
    (rows + 1).tofile(tmp_path / "in_rows")
    assert int(run_program(program, name, 1)) == Status.BAD_INDEX


def test_a_function_without_results_is_refused(tmp_path):
    with pytest.raises(ValueError, match="returns no array"):
        lw.export(lw.jit(lambda x: None), TABLE, tmp_path)
