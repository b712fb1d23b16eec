"""Keeps the run apart from the user's settings and cache, and offers the fixtures that test files share."""

import ctypes
import os
import tempfile

import pytest
from hypothesis import HealthCheck, Phase, settings

pytest.register_assert_rewrite("support")

from support.targets import EVERY_TARGET, FAMILY_TARGETS, TYPED_TARGETS, USUAL_TARGETS, strictly_on  # noqa: E402

import lanewise as lw  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,  # most examples compile a kernel
    phases=[Phase.explicit, Phase.generate, Phase.shrink],
    report_multiple_bugs=False,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("seeded"), derandomize=False, max_examples=300)
settings.load_profile("seeded")

_M_PERTURB = -6


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: fast, on this CPU's own target, and needing no other program")
    config.addinivalue_line("markers", "long: takes minutes or gigabytes, and runs only with -m long")
    if hasattr(config, "workerinput"):  # a worker inherits the environment, and so shares the cache
        return
    cache, patch = tempfile.TemporaryDirectory(prefix="lanewise-tests-"), pytest.MonkeyPatch()
    config.add_cleanup(cache.cleanup)
    config.add_cleanup(patch.undo)
    for name in [name for name in os.environ if name.startswith("LANEWISE_") or name == "OMP_NUM_THREADS"]:
        patch.delenv(name)
    patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each child process compiles the whole package
    patch.setenv("LANEWISE_CACHE_DIR", cache.name)
    patch.setenv("HF_HUB_ETAG_TIMEOUT", "3600")  # what mirrors advise overflows poll()
    patch.setenv("OPENBLAS_NUM_THREADS", "1")  # its spinning threads would crowd out the other workers


@pytest.fixture(params=USUAL_TARGETS)
def target(request):
    """Runs the test once on each native target, and under qemu on Arm and two lengths of RISC-V vector."""
    with strictly_on(request.param):
        yield request.param


@pytest.fixture(params=EVERY_TARGET)
def any_target(request):
    """Adds the longest vectors and scalar RISC-V. Each target costs the suite a minute, so they get this sample."""
    with strictly_on(request.param):
        yield request.param


@pytest.fixture(params=FAMILY_TARGETS)
def family_target(request):
    """For what cannot depend on the length of a RISC-V vector."""
    with strictly_on(request.param):
        yield request.param


@pytest.fixture(params=TYPED_TARGETS)
def typed_target(request):
    """For narrow types: each instruction set, without and with its extensions."""
    with strictly_on(request.param):
        yield request.param


@pytest.fixture
def set_threads():
    """`set_num_threads`, undone after the test."""
    before = lw.get_num_threads()
    yield lw.set_num_threads
    lw.set_num_threads(before)


@pytest.fixture
def nan_in_new_memory():
    """glibc then fills what it hands out with ones, so that a use of unwritten workspace shows."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    mallopt(_M_PERTURB, 0x100)
    yield
    mallopt(_M_PERTURB, 0)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """The folder that receives every kernel that is compiled from now on, here or in a child process."""
    folder = tmp_path / "cache"
    folder.mkdir()
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(folder))
    return folder
