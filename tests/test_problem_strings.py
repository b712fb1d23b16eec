"""benchdnn's notation: its rules, its errors, and the round trip that LANEWISE_VERBOSE relies on."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewise.cli.problem_strings import Entry, Options, abbreviate, parse, read_batch
from lanewise.core.problems import ConvProblem, LinearProblem, MatmulProblem, PoolProblem, ReorderProblem
from lanewise.core.window import Axis

sizes = st.integers(1, 120)
counts = st.integers(0, 120)


@st.composite
def axes(draw):
    axis = Axis(*(draw(sizes) for _ in range(5)), before=draw(st.integers(-20, 20)))
    return axis._replace(after=(axis.out - 1) * axis.stride + axis.extent - axis.size - axis.before)


@st.composite
def convs(draw):
    groups = draw(sizes)
    return ConvProblem(draw(counts), groups * draw(counts), groups * draw(counts), groups, draw(windows))


@st.composite
def matmuls(draw):
    pairs = draw(st.lists(counts.flatmap(lambda n: st.sampled_from([(n, n), (1, n), (n, 1)])), max_size=3))
    m, k, n = draw(st.tuples(counts, counts, counts))
    return MatmulProblem((*(a for a, _ in pairs), m, k), (*(b for _, b in pairs), k, n))


windows = (
    st.lists(axes(), min_size=1, max_size=3) | st.builds(lambda axis, n: [axis] * n, axes(), st.integers(2, 3))
).map(tuple)
problems = st.one_of(
    convs(),
    matmuls(),
    st.builds(LinearProblem, counts, counts, counts),
    st.builds(PoolProblem, counts, counts, windows),
    st.builds(ReorderProblem, st.tuples(counts, counts, counts), st.just("abc"), st.just("acb")),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(problems)
def test_a_problem_parses_back_from_its_string(problem):
    assert parse(problem.driver, str(problem)) == Entry(problem)
    assert parse(problem.driver, abbreviate(problem)) == Entry(problem)


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ("iw9kw3", (Axis(9, 7, 3),)),
        ("kh3_ih9_ph1", (Axis(9, 9, 3, 1, 1, 1, 1),) * 2),
        ("id9kd3dd1", (Axis(9, 5, 3, 1, 2),) * 3),
        ("ih9kh3iw5kw1", (Axis(9, 7, 3), Axis(5, 5))),
        ("iw8ow4kw3sw2", (Axis(8, 4, 3, 2, 1, 0, 1),)),
        ("iw10ow3kw3sw2", (Axis(10, 3, 3, 2, 1, -1, -2),)),  # -3 / 2 is cut toward zero
        ("iw8kw3sw2", (Axis(8, 3, 3, 2, 1, 0, -1),)),
        ("iw5iw9kw3", (Axis(9, 7, 3),)),
        ("ih9kh3dh1dw1", (Axis(9, 5, 3, 1, 2),) * 2),
    ],
)
def test_window_rules(window, expected):
    assert parse("conv", f"ic3oc4_{window}").problem == ConvProblem(2, 3, 4, 1, expected)
    assert parse("pool", f"ic3_{window}").problem == PoolProblem(2, 3, expected)


@pytest.mark.parametrize(("spatial", "pixels"), [("", 1), ("iw3", 3), ("ih3", 9), ("ih3iw2", 6), ("id3", 27)])
def test_ip_folds_its_spatial_sizes(spatial, pixels):
    assert parse("ip", f"ic5{spatial}oc7").problem == LinearProblem(2, 5 * pixels, 7)


@pytest.mark.parametrize("suffix", ['_n"net:conv1*4"', "nnet:conv1*4", 'n"net:conv1"*4'])
def test_name_and_repeats(suffix):
    assert parse("matmul", f"1x2:2x3{suffix}") == Entry(MatmulProblem((1, 2), (2, 3)), "net:conv1", 4)


def test_options():
    assert parse("ip", "mb50ic1oc1", Options(mb=3)).problem.batch == 3
    assert parse("ip", "mb50ic1oc1", Options(mb=0)).problem.batch == 50
    assert parse("reorder", "1x2x3x4", Options(stag="nhwc", dtag="abx")).problem == ReorderProblem(
        (1, 2, 3, 4), "acdb", "abcd"
    )
    adaptive = PoolProblem(2, 3, (Axis(7, 3),) * 2, "adaptive")
    for text in ("ic3ih7oh3", str(adaptive)):
        assert parse("pool", text, Options(alg="adaptive")).problem == adaptive


@pytest.mark.parametrize(
    ("driver", "text", "cause"),
    [
        ("gemm", "1x1:1x1", "use one of conv, "),
        ("conv", "ic3ih5kh3", "oc is missing"),
        ("conv", "ic3oc4", "input size is missing"),
        ("conv", "ic3oc4ih5", "kh is missing"),
        ("conv", "ic3oc4ih5kh3kw1", "kw is given, but iw is missing"),
        ("conv", "ic3oc4iw5kw3ph1", "ph is given, but ih is missing"),
        ("conv", "ic3oc4id5kd3ih5kh3", "all of id, ih and iw"),
        ("conv", "g2ic3oc4ih5kh3", "ic3 does not divide into 2 groups"),
        ("conv", "g0ic3oc4ih5kh3", "g is 0"),
        ("conv", "ic3oc4ih5kh3sh0", "sh is 0"),
        ("conv", "ic3oc4ih5kh7", "kernel spans 7"),
        ("conv", "ic3oc4ih5.5kh3", "at '.5kh3'"),
        ("pool", "ic3oc4ih5kh3", "unknown key 'oc'"),
        ("ip", "ic-3oc4", "ic is -3"),
        ("ip", "ic3oc4nfc*0", "count after"),
        ("ip", "--mb=3", "option"),
        ("matmul", "2x3", "two shapes"),
        ("matmul", "2x3:4x5", "K is 3"),
        ("matmul", "7x2x3:3x5", "3 and 2 axes"),
        ("matmul", "7x2x3:6x3x5", "do not broadcast"),
        ("reorder", "2xx3", "sizes joined by x"),
    ],
)
def test_errors_name_the_cause(driver, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(driver, text)


def test_a_file_from_windows(tmp_path):
    path = tmp_path / "shapes"
    path.write_bytes('\ufeffic1oc2n"fc #1*3"  \r\n\r\n# it\'s a comment\r\n\tic3oc4 ic5oc6 # two\r\n'.encode())
    assert read_batch("ip", path) == [
        Entry(LinearProblem(2, 1, 2), "fc #1", 3),
        Entry(LinearProblem(2, 3, 4)),
        Entry(LinearProblem(2, 5, 6)),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ic1oc2\n\nic3\n", "shapes, line 3: ip problem 'ic3': oc is missing"),
        (b'ic1oc2n"fc\n', "shapes, line 1: No closing quotation"),
        ("ic1oc2".encode("utf-16"), "shapes is not UTF-8"),
    ],
)
def test_errors_in_a_file_name_the_place(tmp_path, content, message):
    path = tmp_path / "shapes"
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_batch("ip", path)


@pytest.mark.parametrize(
    ("window", "out", "before", "after"),
    [
        ("iw5kw3sw2", 11, 0, 0),
        ("iw5kw3sw2pw1", 9, 1, 1),
        ("iw5ow10kw3sw2", 10, 0, 1),
        ("iw5ow14kw3sw2dw1pw0", 14, 0, -1),
    ],
)
def test_deconv_swaps_the_roles_of_input_and_output(window, out, before, after):
    problem = parse("deconv", f"ic1oc1{window}").problem
    assert [(axis.size, axis.out, axis.before, axis.after) for axis in problem.axes] == [(5, out, before, after)]
    assert parse("deconv", str(problem)).problem == problem
