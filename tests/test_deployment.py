"""Living with signals, other processes and other thread pools."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
from support.arrays import normal
from support.calls import assert_equal
from support.processes import IN_A_CHILD, run_python

import lanewise as lw

# Each of these calls would take from many minutes to hours.
ENDLESS_CALLS = {
    "a function": "lambda: lw.conv(ones(1, 1, 2**12, 2**12), ones(16, 1, 2**10, 2**10))",
    "a model": "lambda: lw.jit(lambda x: lw.attention(x, x, x) + 1)(ones(1, 1, 2**21, 8))",
    "rounds": "lambda: lw.rnn(ones(2**19, 1, 1), {'weight_ih_l0': ones(4096, 1), 'weight_hh_l0': ones(4096, 4096)})",
}
INTERRUPTS = """
    import signal

    def ones(*shape):
        return np.ones(shape, np.float32)

    def signal_during_the_call(number):
        def wait_and_send():
            while "lanewise" not in [thread.name for thread in threading.enumerate()]:
                time.sleep(0.001)
            time.sleep(0.02)
            os.kill(os.getpid(), number)

        threading.Thread(target=wait_and_send, daemon=True).start()

    lw.set_num_threads(2)
"""


@pytest.mark.parametrize("name", ENDLESS_CALLS)
def test_ctrl_c_ends_a_long_call_and_the_next_one_works(name):
    script = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal_during_the_call(signal.SIGINT)
        try:
            ({ENDLESS_CALLS[name]})()
        except KeyboardInterrupt:
            print(lw.linear(ones(300, 300), ones(300, 300)).min())
    """
    assert run_python(INTERRUPTS, script).stdout == "300.0\n"


def test_a_long_call_survives_a_handler_that_returns_and_one_that_calls_it_too():
    script = """
        from lanewise.runtime import interruption

        interruption.LONG_CYCLES = 0
        layer, x, inner = lw.Linear(ones(2048, 2048)), ones(1024, 2048), []
        signal.signal(signal.SIGUSR1, lambda *_: inner.append(layer(2 * x)))
        signal_during_the_call(signal.SIGUSR1)
        while not inner:
            assert (layer(x) == 2048).all()
        print(np.unique(inner))
    """
    assert run_python(INTERRUPTS, script).stdout == "[4096.]\n"


def test_a_spawned_process_runs_a_layer():
    layer, x = lw.Linear(normal(200, 200), post=lambda y: lw.relu(y - 1)), normal(200, 200)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as children:
        assert_equal(children.submit(layer, x).result(), layer(x))


def test_a_fork_while_another_thread_first_uses_lanewise():
    script = """
        import os, threading, time, lanewise as lw
        threading.Thread(target=lambda: lw.jit).start()
        time.sleep(0.02)
        print(in_a_child(lambda: lw.jit(lw.relu)([1])))
    """
    assert run_python(IN_A_CHILD, script, imports="import os").stdout == "0\n"


def test_threadpoolctl_sees_and_limits_the_pool(set_threads):
    set_threads(3)
    (pool,) = (each for each in threadpoolctl.threadpool_info() if each["user_api"] == "lanewise")
    assert (pool["num_threads"], pool["version"]) == (3, lw.__version__)
    layer, x = lw.Linear(normal(256, 256)), normal(256, 256)
    for limits, threads in ((1, 1), ({"lanewise": 2}, 2), ({"blas": 1}, 3)):
        with threadpoolctl.threadpool_limits(limits):
            assert f"threads: {threads} " in layer.explain(x)
    assert lw.get_num_threads() == 3


def test_import_leaves_the_rest_to_first_use_but_threadpoolctl_works():
    script = """
        import sys, threadpoolctl, lanewise as lw
        print({"ml_dtypes", "lanewise.kernels", "lanewise.graph", "rich", "onnx", "torch"} & set(sys.modules))
        with threadpoolctl.threadpool_limits(5):
            print(lw.relu([1]), lw.get_num_threads(), {"ml_dtypes", "lanewise.graph"} & set(sys.modules))
    """
    assert run_python(script, imports="").stdout == "set()\n[1.] 5 set()\n"


def test_every_public_name_is_listed_and_no_other():
    assert {"conv", "Conv", "Quantized", "gelu", "LSTM", "jit", "export", "vjp"} <= set(lw.__all__) <= set(dir(lw))
    assert all(callable(getattr(lw, name)) for name in lw.__all__)
    assert not hasattr(lw, "call_function")
    assert np.array_equal(lw.relu([-1]), [0])


def test_the_dask_example(monkeypatch):
    monkeypatch.setenv("LANEWISE_NUM_THREADS", "4")
    example = Path(__file__).parents[1] / "examples/dask_inference.py"
    output = subprocess.check_output([sys.executable, example], text=True, timeout=200)
    assert output == "threads in each worker: [2, 2]\n32 images; the same bits as in this process: True\n"
