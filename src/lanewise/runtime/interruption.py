"""Lets Ctrl-C end a long call.

Python runs signal handlers in its main thread, and only between native calls. So that thread hands a long call to
another, and waits for it. If a handler raises, the tasks that have not begun are skipped.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

LONG_CYCLES = 5e8
"""For each thread. Starting one more then costs under a thousandth of the call."""


def run_interruptibly(call: Callable[[], Any], stop: Callable[[], None]) -> Any:
    if threading.current_thread() is not threading.main_thread():
        return call()
    from concurrent.futures import Future  # which brings logging, and few programs get here

    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            if outcome.set_running_or_notify_cancel():
                outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    try:
        try:
            threading.Thread(target=run, name="lanewise").start()
        except RuntimeError:  # no thread is to be had, as while the interpreter exits
            return call()
        return outcome.result()
    finally:
        stop()
        # Nothing may write to `out` once the caller has it back, so a second Ctrl-C must wait too.
        while not (outcome.cancel() or outcome.done()):
            with suppress(KeyboardInterrupt):
                outcome.exception()
