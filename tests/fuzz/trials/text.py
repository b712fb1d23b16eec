"""Problem strings, files of them, and format tags. Each is refused with a ValueError, or works."""

import contextlib
import io
import math
import tempfile
from pathlib import Path

import numpy as np
from support.arrays import bits, dense, guarded, normal
from support.calls import assert_equal

import lanewise as lw
from lanewise import reference
from lanewise.cli import main
from lanewise.cli.drivers import DRIVERS
from lanewise.cli.problem_strings import parse, read_batch
from lanewise.core.layout import parse_layout

PROBLEMS = {
    "conv": ["g2mb1ic4ih7iw9oc6kh3kw2sh2ph1dw1nlayer*3", "mb2ic3iw11ow5oc5kw3sw2", "ic2id4oc3kd2pd1"],
    "deconv": ["g2mb1ic4ih5oc6kh3sh2ph1", "mb2ic3iw5ow12oc5kw3sw2dw1"],
    "ip": ["mb3ic5oc7", "mb2ic3ih2iw3oc4"],
    "matmul": ["2x3x5:1x5x7", "3x5:5x2"],
    "pool": ["mb1ic3ih7oh4kh3sh2ph1", "mb2ic5iw9kw2sw2dw1"],
    "rnn": ["l2t3mb2sic4slc4dhc4", "t2mb1sic3"],
    "reorder": ["2x5x3x3"],
}
OTHER_PROBLEMS = ["2x6x5", "2x6x5:2x1x5", "2x3x5:2x4x5", "mb2ic6ih3iw4", "g2mb2ic6iw5", "mb1ic3ih4oh7", "mb1h2q3k5d4"]
TAGS = ["nchw", "acdb", "nChw16c", "OIhw4i16o4i", "Acb24a", "ba", "gOIhw8i8o", "ldigo", "BA4a2b", "x", "axb", "aBx8b"]
PIECES = [
    *"0123456789-_x:*n\"' #.,abcdABCDhwoiOI\0\t\né٣²",
    *("mb", "ic", "oc", "ih", "iw", "id", "kh", "kw", "ph", "pw", "sh", "dh", "oh", "ow", "g", "t", "l"),
    *("x0", "x1", "16", "-1", "2147483647", "2147483648", "9" * 20, "9" * 5000, "x1" * 70),
]
FLAGS = {
    "dtype": ["f32", "bf16", "f64", "u8", "s8", "u8:s8:u8", "f32:s4:f32", "f32:s8", "f16:f16:f32", "f8_e4m3"],
    "mb": ["0", "1", "3"],
    "axis": ["0", "1", "-1", "9"],
    "groups": ["1", "2", "3"],
    "group_size": ["1", "2", "32"],
    "p": ["0", "1", "3", "-1", "inf", "nan"],
    "stag": TAGS,
    "dtag": TAGS,
    "scale_factor": ["2", "1.5x2", "0", "nan", "1e99"],
    "mask": ["causal"],
    "direction": ["concat", "right2left"],
    "with_projection": ["true"],
    "with_peephole": ["true"],
    "with_int8": ["true"],
}
_MOST_OPERATIONS = 20_000
_LARGEST_BUFFER = 10**6


def _problem(dice):
    driver = dice.choice(list(DRIVERS))
    return driver, dice.choice(
        PROBLEMS.get(driver.partition("_")[0]) or [text for text in OTHER_PROBLEMS if _parses(driver, text)]
    )


def _parses(driver, text):
    with contextlib.suppress(ValueError):
        return parse(driver, text)


def commands(dice):
    """`lanewise check` passes, or refuses in one line."""
    driver, text = _problem(dice)
    arguments = ["check", driver, "--max-operations", str(_MOST_OPERATIONS), "--json"]
    if DRIVERS[driver].algs:
        arguments += ["--alg", dice.choice(DRIVERS[driver].algs)]
    for flag in ("dtype", "mb", *DRIVERS[driver].flags):
        if flag in FLAGS and dice.chance(0.25):
            value = dice.choice(FLAGS[flag])
            arguments.append(f"--{flag.replace('_', '-')}={dice.mutated(value, PIECES) if dice.chance(0.2) else value}")
    arguments += ["--", dice.mutated(text, PIECES)]
    dice.note([argument[:100] for argument in arguments])
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(arguments)
    assert (status, errors.getvalue().count("\n")) in ((0, 0), (2, 1)), (output.getvalue()[-900:], errors.getvalue())


def files(dice):
    """As people save them, they give the same problems. Damaged, they give problems or a ValueError."""
    driver, text = _problem(dice)
    lines = [dice.pick("", " ", "\t") + text + dice.pick("", " ", '  # it\'s "one"') for _ in range(3)]
    for extra in dice.choices(["", "  ", "# größe", "#"], k=3):
        lines.insert(dice.randint(0, len(lines)), extra)
    content = dice.pick("\n", "\r\n", "\r").join(lines).encode(dice.pick("utf-8", "utf-8-sig"))
    damaged = dice.mutated(content, [*(piece.encode() for piece in PIECES), b"\xff\xfe", b"\\"])
    dice.note(content, damaged[:500])
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "problems")).write_bytes(content)
        assert read_batch(driver, path) == [parse(driver, text)] * 3
        path.write_bytes(damaged)
        with contextlib.suppress(ValueError):
            read_batch(driver, path)


def tags(dice):
    tag = dice.mutated(dice.choice(TAGS), PIECES)
    rank = len(tag) - len(tag.lstrip("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"))
    shape = dice.shape(min(rank, 8), 500)
    dice.note(tag[:100], shape)
    x = guarded(dense(*shape), normal(*shape))
    try:
        if parse_layout(tag, len(shape)).buffer_size(shape) > _LARGEST_BUFFER:
            return
    except ValueError:
        with np.testing.assert_raises(ValueError):
            lw.reorder(x, layout=tag)
        return
    y = lw.reorder(x, layout=tag)
    assert_equal(np.asarray(y), x)
    if isinstance(y, lw.Blocked) and math.prod(shape):
        assert_equal(bits(y.data), reference.to_buffer(bits(x), tag))


TRIALS = {"commands": commands, "files": files, "tags": tags}
