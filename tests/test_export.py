"""Exported layers, used from C: natively where this CPU can, and otherwise under qemu."""

import re
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support.arrays import LAYOUTS, arranged, dense, normal
from support.c_programs import build_program, compile_c, run_program
from support.calls import assert_equal, assert_within_bound, residual
from support.cases import linear
from support.dtypes import bf16, f16, f32, f64, name_of, s8, s32, u4, u8
from support.quantization import Scheme, real_values
from support.targets import USUAL_TARGETS, hide_qemu, hide_zig

import lanewise as lw
from lanewise import reference
from lanewise.runtime.export import Status
from lanewise.targets import host_target

X, WEIGHT, BIAS, SKIP = normal(2, 19, 13, 14), normal(37, 19, 3, 3), normal(37), normal(2, 37, 13, 14)
BLOCK = lw.Conv(WEIGHT, BIAS, padding=1, post=residual)
ONE_OF_EACH_FAMILY = list(dict.fromkeys([host_target().name, "rvv128", "neon"]))
on_each_family = pytest.mark.parametrize("name", ONE_OF_EACH_FAMILY)
C_TYPES = {f32: "float", f64: "double", s32: "int32_t", s8: "int8_t", u8: "uint8_t", bf16: "uint16_t", f16: "uint16_t"}

# Usage: main WEIGHTS THREADS. It prints the status, reads each input from a file of its name, and writes y.
RUNNER = r"""
#include "layer.h"

static void *load(const char *path, size_t size, size_t itemsize) {
    void *values = malloc(size * itemsize);
    FILE *file = fopen(path, "rb");
    if (fread(values, itemsize, size, file) != size || fgetc(file) != EOF) abort();
    fclose(file);
    return values;
}
#define INPUT(name, type) (type *)load(#name, lw_layer_##name##_SIZE, sizeof(type))

int main(int count, char **arguments) {
    static RESULT_TYPE y[lw_layer_y_SIZE];
    lw_layer_handle *handle = (lw_layer_handle *)y;
    int status = lw_layer_create(&handle, arguments[count - 2], atoi(arguments[count - 1]));
    if ((status == LW_OK) != (handle != NULL)) abort();
    if (status == LW_OK) status = lw_layer_run(handle, INPUTS, y);
    lw_layer_destroy(handle);
    printf("%d", status);
    return fwrite(y, sizeof y, 1, fopen("y", "wb")) != 1;
}
"""


class Runner(NamedTuple):
    """A C program around an exported layer. It lays its arrays out by what the header says."""

    program: Path
    result: np.ndarray

    @classmethod
    def build(cls, folder, layer, examples, target):
        files = lw.export(layer, examples, folder, target=target)
        arrays = declared_arrays(files.header)
        result = arrays.pop("y")
        for (name, array), values in zip(arrays.items(), layer.inputs(*examples), strict=True):
            array[...] = values
            (folder / name).write_bytes(array.base)
        inputs = ", ".join(f"INPUT({name}, {C_TYPES[array.dtype.type]})" for name, array in arrays.items())
        source = RUNNER.replace("INPUTS", inputs).replace("RESULT_TYPE", C_TYPES[result.dtype.type])
        return cls(build_program(folder, target, source, files.object), result)

    def status(self, cpu, weights="layer.weights", threads=1, **options):
        return Status(int(run_program(self.program, cpu, weights, threads, **options)))

    def output(self, cpu, **options):
        assert self.status(cpu, **options) == Status.OK
        self.result.base[:] = (self.program.parent / "y").read_bytes()
        return self.result.copy(order="K")


def declared_arrays(header):
    """Zeros in the form that the header gives each array."""
    arrays = {}
    declaration = r"lw_layer_(\w+)_SIZE (\d+) /\* (\w+), .* \[(.*)\], .* \[(.*)\]"
    for name, size, dtype, *lists in re.findall(declaration, header.read_text()):
        itemsize = np.dtype(dtype).itemsize
        shape, strides = ([*map(int, re.findall(r"\d+", text))] for text in lists)
        arrays[name] = np.ndarray(shape, dtype, bytearray(itemsize * int(size)), 0, [itemsize * s for s in strides])
    return arrays


def block_runner(folder, target):
    return Runner.build(folder, BLOCK, (X, SKIP), target)


def block_result():
    return residual(reference.conv(X, WEIGHT, BIAS, padding=1), SKIP)


def output_of_block_program(folder, target, source):
    files = lw.export(BLOCK, (X, SKIP), folder, target=target)
    return run_program(build_program(folder, target, source, files.object), target)


@pytest.mark.parametrize("name", [*USUAL_TARGETS, "rv64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_convolution_with_bias_and_residual(tmp_path, name, layout):
    runner = Runner.build(tmp_path, BLOCK, (arranged(layout, X), arranged(layout, SKIP)), name)
    alone, shared = (runner.output(name, threads=threads) for threads in (1, 3))
    assert_within_bound(alone, block_result())
    assert alone.strides == layout(*SKIP.shape).strides
    assert alone.tobytes() == shared.tobytes()


@on_each_family
def test_a_linear_layer_with_captured_values(tmp_path, name):
    x, weight, scale = normal(75, 130), normal(37, 130), normal(37, seed=1)
    runner = Runner.build(tmp_path, lw.Linear(weight, BIAS, post=lambda y: y * scale + 2), [x], name)
    assert_within_bound(runner.output(name, threads=3), reference.linear(x, weight, BIAS) * scale + 2)


@on_each_family
@pytest.mark.parametrize("dtypes", [(u8, s8, s32), (bf16, f16, f32), (f64,)], ids=name_of)
def test_other_types(tmp_path, name, dtypes):
    case = linear(9, 21, 37, skip=dense(9, 37)).typed(*dtypes)
    (x, *constants), skip, _ = arrays = case.arrays()
    y = Runner.build(tmp_path, lw.Linear(*constants, post=residual), [x, skip], name).output(name)
    assert y.dtype == case.result_dtype
    assert_equal(y, case.expected(arrays))


@on_each_family
def test_quantised_input_weights_and_result(tmp_path, name):
    x, weight = Scheme(u8, has_zero_point=True).random(dense(*X.shape)), Scheme(s8, 0).random(dense(*WEIGHT.shape))
    layer = lw.Conv(weight, BIAS, padding=1, post=lambda y: lw.quantize(y, u8, scale=0.7, zero_point=100))
    runner = Runner.build(tmp_path, layer, [x], name)
    with lw.target(name):
        assert_equal(runner.output(name, threads=3), layer(x).values)


@on_each_family
def test_4_bit_weights(tmp_path, name):
    x, weight = normal(1, 96), Scheme(u4, 1, 32, True).random(dense(37, 96))
    runner = Runner.build(tmp_path, lw.Linear(weight), [x], name)
    assert_within_bound(runner.output(name), reference.linear(x, real_values(weight)))


@on_each_family
def test_a_pool_whose_example_is_a_view_with_gaps(tmp_path, name):
    x = normal(2, 5, 39, 75)[:, :, ::-1, ::2]
    runner = Runner.build(tmp_path, lw.MaxPool(3, stride=2, padding=1), [x], name)
    assert_within_bound(runner.output(name, threads=3), reference.max_pool(x, 3, stride=2, padding=1))


@pytest.mark.parametrize(
    ("name", "lesser_cpus"),
    [
        ("rvv256", ["rvv128", "rv64"]),
        ("rvv128", ["rv64"]),
        ("avx512", ["avx2", "sse4"]),
        ("avx2", ["sse4"]),
        ("avx2+avxvnni", ["avx2"]),
        ("neon+dotprod", ["neon"]),
        ("rvv128+zvfh", ["rvv128"]),
    ],
)
def test_a_lesser_cpu_is_refused(tmp_path, name, lesser_cpus):
    runner = block_runner(tmp_path, name)
    assert {runner.status(cpu, emulate=True) for cpu in lesser_cpus} == {Status.UNSUPPORTED_CPU}


@pytest.mark.parametrize(
    ("name", "cpu"), [("rvv128", "rvv1024"), ("sse4", "sse4"), ("avx2", "avx2"), ("neon+dotprod", "neon+dotprod")]
)
def test_the_oldest_cpu_and_longer_vectors_are_accepted(tmp_path, name, cpu):
    assert_within_bound(block_runner(tmp_path, name).output(cpu, threads=3, emulate=True), block_result())


@on_each_family
def test_wrong_weights_are_refused(tmp_path, name):
    runner = block_runner(tmp_path, name)
    other = lw.export(lw.Conv(-WEIGHT, BIAS, padding=1, post=residual), (X, SKIP), tmp_path, target=name, name="other")
    right = (tmp_path / "layer.weights").read_bytes()
    wrong = {"truncated": right[:-1], "empty": b"", "longer": right + b"\0", "another": other.weights.read_bytes()}
    wrong["damaged"] = right[:999] + bytes([right[999] ^ 0x80]) + right[1000:]
    assert len(wrong["another"]) == len(right)
    for file, content in wrong.items():
        (tmp_path / file).write_bytes(content)
    assert {runner.status(name, file) for file in (*wrong, "missing", ".")} == {Status.WRONG_WEIGHTS}


@on_each_family
def test_null_arguments_and_no_threads_are_refused(tmp_path, name):
    source = r"""
        #include "layer.h"
        #define SHOW(call) printf("%d ", call)
        int main(void) {
            static float a[1];
            lw_layer_handle *handle;
            SHOW(lw_layer_create(NULL, "layer.weights", 1));
            SHOW(lw_layer_create(&handle, NULL, 1));
            SHOW(lw_layer_create(&handle, "layer.weights", 0));
            SHOW(lw_layer_create(&handle, "layer.weights", -1));
            SHOW(lw_layer_create_from_memory(NULL, a, lw_layer_WEIGHTS_BYTES, 1));
            SHOW(lw_layer_create_from_memory(&handle, NULL, lw_layer_WEIGHTS_BYTES, 1));
            if (lw_layer_create(&handle, "layer.weights", 1)) abort();
            SHOW(lw_layer_run(NULL, a, a, a));
            SHOW(lw_layer_run(handle, NULL, a, a));
            SHOW(lw_layer_run(handle, a, NULL, a));
            SHOW(lw_layer_run(handle, a, a, NULL));
            lw_layer_destroy(handle);
            lw_layer_destroy(NULL);
        }
    """
    assert [*map(int, output_of_block_program(tmp_path, name, source).split())] == [Status.BAD_ARGUMENT] * 10


@on_each_family
def test_a_failed_create_leaves_a_null_handle(tmp_path, name):
    source = r"""
        #include "layer.h"
        int main(void) {
            lw_layer_handle *handle = (lw_layer_handle *)&handle;
            lw_layer_create(&handle, NULL, 1);
            printf("%d", handle == NULL);
        }
    """
    assert output_of_block_program(tmp_path, name, source) == "1"


@on_each_family
def test_destroy_ends_every_thread(tmp_path, name):
    source = r"""
        #include <dirent.h>
        #include <unistd.h>
        #include "layer.h"

        static int threads(void) {
            int count = 0;
            DIR *folder = opendir("/proc/self/task");
            while (readdir(folder)) count++;
            closedir(folder);
            return count;
        }

        int main(void) {
            static float x[lw_layer_x_SIZE], skip[lw_layer_in_skip_SIZE], y[lw_layer_y_SIZE];
            int before = threads(), fewest = 99;
            for (int round = 0; round < 30; round++) {
                lw_layer_handle *handle;
                if (lw_layer_create(&handle, "layer.weights", 3)) abort();
                if (round % 3) {  /* destroy meets no workers, spinning ones and sleeping ones */
                    if (lw_layer_run(handle, x, skip, y)) abort();
                    if (round % 3 == 2) usleep(5000);
                    if (round % 3 == 2 && threads() - before < fewest) fewest = threads() - before;
                }
                lw_layer_destroy(handle);
            }
            /* A thread stays listed for a moment after it is joined. */
            for (int wait = 0; wait < 2000 && threads() > before; wait++) usleep(10000);
            printf("%d %d", fewest, threads() - before);
        }
    """
    assert output_of_block_program(tmp_path, name, source) == "2 0"


@on_each_family
def test_two_exports_link_into_one_program(tmp_path, name):
    ones = np.ones((2, 3), np.float32)
    first = lw.export(lw.Linear(ones), ones[:1], tmp_path, target=name, name="first")
    second = lw.export(lw.Linear(5 * ones[:1, :2]), ones[:1, :2], tmp_path, target=name, name="second")
    source = r"""
        #include "first.h"
        #include "second.h"
        #include "first.h"
        int main(void) {
            float x[] = {1, 2, 3}, hidden[lw_first_y_SIZE], y;
            lw_first_handle *first;
            lw_second_handle *second;
            if (lw_first_create(&first, "first.weights", 1) || lw_second_create(&second, "second.weights", 1)) abort();
            if (lw_first_run(first, x, hidden) || lw_second_run(second, hidden, &y)) abort();
            printf("%g", y);
        }
    """
    assert run_program(build_program(tmp_path, name, source, first.object, second.object), name) == "60"


@pytest.mark.parametrize(("language", "standard"), [("c", "c99"), ("c++", "c++11")])
def test_the_header_is_clean_and_links(tmp_path, language, standard):
    files = lw.export(BLOCK, (X, SKIP), tmp_path, target="rvv128")
    (tmp_path / "user").write_text('#include "layer.h"\nint main(void) { lw_layer_destroy(NULL); puts("ran"); }\n')
    compile_c(tmp_path, "rvv128", f"-std={standard}", "-pedantic", "-x", language, "-c", "user", "-o", "user.o")
    compile_c(tmp_path, "rvv128", "user.o", files.object, "-o", "main")
    assert run_program(tmp_path / "main", "rvv128") == "ran\n"


def global_definitions(image):
    """Of a little-endian ELF64 object."""
    symbol_table = 2
    (table,), (count,) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<H", image, 60)
    sections = [*struct.iter_unpack("<4xI16xQQI20x", image[table : table + 64 * count])]
    ((_, start, size, link),) = (section for section in sections if section[0] == symbol_table)
    names = image[sections[link][1] :]
    return {
        names[name : names.index(0, name)].decode()
        for name, kind, section in struct.iter_unpack("<IBxH16x", image[start : start + size])
        if kind >> 4 and section
    }


@pytest.mark.parametrize("name", ["avx512", "neon", "rvv256"])
def test_export_needs_no_tool_and_defines_only_three_symbols(tmp_path, monkeypatch, name):
    hide_qemu(monkeypatch)
    hide_zig(monkeypatch)
    with lw.target(name):
        files = lw.export(BLOCK, (X, SKIP), str(tmp_path / "new" / "folder"), name="Net_1")
    assert [path.name for path in files] == ["Net_1.o", "Net_1.h", "Net_1.weights"]
    assert f"target {name}." in files.header.read_text()
    expected = {"lw_Net_1_create_from_memory", "lw_Net_1_run", "lw_Net_1_destroy"}
    assert global_definitions(files.object.read_bytes()) == expected


def test_parameters_of_post_may_have_any_name(tmp_path):
    layer = lw.MaxPool(1, post=lambda r, float, y, é, _, x, handle: r + float * y - é * _ + x * handle)
    image, operands = normal(1, 3, 5), [normal(5), 2.5, normal(3, 1), *(normal(1, 3, 5, seed=n) for n in (1, 2, 3))]
    runner = Runner.build(tmp_path, layer, [image, *operands], "rvv128")
    assert_within_bound(runner.output("rvv128"), layer(image, *operands))


BAD_NAMES = ["", "1st", "_a", "a-b", "a b", "a.b", "../a", "a\n", "é", "a*/", "a" * 65]


@pytest.mark.parametrize(
    ("argument", "value", "error", "hint"),
    [
        *(("name", name, ValueError, "name is") for name in BAD_NAMES),
        ("name", None, TypeError, "name is"),
        ("layer", lw.relu, TypeError, "layer must be"),
        ("layer", lw.MaxPool(1, post=lambda y, skip: lw.quantize(y, s8)), ValueError, "computed scale"),
        ("target", "z80", ValueError, "target is 'z80'"),
        ("threads", 0, ValueError, "threads"),
        ("threads", 1.5, TypeError, "threads"),
        ("examples", X, TypeError, r"takes \(x, skip\)"),
        ("examples", (X, SKIP, SKIP), TypeError, r"takes \(x, skip\)"),
        ("examples", (), TypeError, r"takes \(x, skip\)"),
        ("examples", (None, SKIP), TypeError, r"\bx\b"),
        ("examples", (X.astype(np.int64), SKIP), TypeError, "int64"),
        ("examples", (SKIP, SKIP), ValueError, "channels"),
        ("examples", (X, X), ValueError, "broadcast"),
    ],
)
def test_a_wrong_argument_is_explained_and_nothing_is_written(tmp_path, argument, value, error, hint):
    arguments = {"layer": BLOCK, "examples": (X, SKIP), "folder": tmp_path / "out", argument: value}
    with pytest.raises(error, match=hint):
        lw.export(**arguments)
    assert not any(tmp_path.iterdir())
