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
IN_A_CHILD = """
    import signal

    def in_a_child(function):
        pid = os.fork()
        if not pid:
            signal.alarm(30)  # a deadlocked child must not outlive the test
            function()
            os._exit(0)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
"""


def run_python(*parts, status=0, imports=_IMPORTS, timeout=_TIMEOUT_SECONDS, **environment):
    """Joins the parts after the usual imports, and requires the script to end with this status."""
    script = "\n".join(map(textwrap.dedent, (imports, *parts)))
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH")]))
    finished = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", script],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert finished.returncode == status, finished.stderr
    return finished
