"""Runs trials in a child process until the time is up, so that a crash or a hang is one more failure."""

import faulthandler
import multiprocessing
import os
import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

import click

sys.path[0] = str(Path(__file__).parent.parent)

from fuzz import GROUPS, trials_of  # noqa: E402
from fuzz.dice import Dice  # noqa: E402

_HANG_SECONDS = 300
_FORK = multiprocessing.get_context("fork")


def _passes(name, trial, seed):
    dice = Dice(f"{name}:{seed}")
    faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
    try:
        trial(dice)
    except Exception:
        print(f"FAILED: --replay {name}:{seed}", *dice.notes, traceback.format_exc(-3), sep="\n", flush=True)
        return False
    return True


def _work(turns, current, failures, deadline):
    faulthandler.enable()
    while time.monotonic() < deadline:
        failures.value += not _passes(*turns[current.value % len(turns)], current.value)
        current.value += 1


@click.command(help=f"Fuzzes the trials whose names start with any of NAMES, such as {', '.join(GROUPS)}, or all.")
@click.argument("names", nargs=-1)
@click.option("--seconds", default=60.0, show_default=True)
@click.option("--seed", type=int, help="Of the first case. The others count on from it.  [default: random]")
@click.option("--replay", metavar="NAME:SEED", multiple=True, help="Run one case, in this process.")
def main(names, seconds, seed, replay):
    if replay:
        faulthandler.enable()
        cases = [case.split(":") for case in replay]
        trials = trials_of({name.partition(".")[0] for name, _ in cases})
        sys.exit(sum(not _passes(name, trials[name], int(seed)) for name, seed in cases) > 0)
    groups = [group for group in GROUPS if not names or group in (name.partition(".")[0] for name in names)]
    turns = [(name, trial) for name, trial in trials_of(groups).items() if name.startswith(names or "")]
    if not turns:
        raise click.UsageError(f"no trial has such a name; the groups are {', '.join(GROUPS)}")
    first = random.randrange(10**9) if seed is None else seed
    current, failures, deadline = _FORK.RawValue("q", first), _FORK.RawValue("q", 0), time.monotonic() + seconds
    with tempfile.TemporaryDirectory(prefix="lanewise-fuzz-") as cache:
        os.environ["LANEWISE_CACHE_DIR"] = cache
        while time.monotonic() < deadline:
            child = _FORK.Process(target=_work, args=(turns, current, failures, deadline))
            child.start()
            child.join()
            if child.exitcode:
                name = turns[current.value % len(turns)][0]
                print(f"CRASHED with status {child.exitcode}: --replay {name}:{current.value}", flush=True)
                failures.value += 1
                current.value += 1
    print(f"{current.value - first} cases from seed {first}, {failures.value} failed")
    sys.exit(failures.value > 0)


main()
