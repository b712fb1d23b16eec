"""Runs a script in a new interpreter, for what a process can do only once or may not survive."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

_TIMEOUT_SECONDS = 120
_IMPORTS = """
import os, sys, threading, time
import numpy as np
import lanewise as lw
from support.calls import check, check_arrays
from support.cases import CASES, linear
"""


def run_python(*parts, **environment):
    """Joins the parts after the usual imports, and requires the script to succeed."""
    script = "\n".join(map(textwrap.dedent, (_IMPORTS, *parts)))
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH")]))
    finished = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", script],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=_TIMEOUT_SECONDS,
    )
    assert finished.returncode == 0, finished.stderr
    return finished
