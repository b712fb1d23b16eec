"""The caches of compiled kernels. Whatever happens to the one on disk, results stay right."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.processes import run_python

from lanewise.api.cache import cache_info, clear_cache
from lanewise.codegen import disk_cache

CHECKED_CALL = "check(linear(3, 5, 7, as_layer=True))"


def identities(folder):
    """An entry that is written again is a new file."""
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def store(description, content=b"code"):
    """Adds an entry, and gives its path."""
    before = set(disk_cache.entries())
    assert disk_cache.fetch(description, lambda: content) == content
    (path,) = set(disk_cache.entries()) - before
    return path


def is_cached(description):
    return disk_cache.fetch(description, lambda: b"rebuilt") != b"rebuilt"


def test_a_new_process_compiles_nothing(empty_cache):
    run_python(CHECKED_CALL, PYTHONHASHSEED="1")
    written = identities(empty_cache)
    run_python(CHECKED_CALL, PYTHONHASHSEED="2")
    assert written and identities(empty_cache) == written


def test_processes_may_fill_one_cache_at_once(empty_cache):
    with ThreadPoolExecutor(3) as starters:
        list(starters.map(run_python, [CHECKED_CALL] * 3))
    written = identities(empty_cache)
    run_python(CHECKED_CALL)
    assert identities(empty_cache) == written


def test_a_process_repairs_damaged_kernels(empty_cache):
    run_python(CHECKED_CALL)
    sizes = {path: path.stat().st_size for path in empty_cache.iterdir()}
    for path, size in sizes.items():
        os.truncate(path, size // 2)
    run_python(CHECKED_CALL)
    assert {path: path.stat().st_size for path in empty_cache.iterdir()} == sizes


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: content + b"\0",
        lambda content: store("another kernel", b"other code").read_bytes(),
    ],
    ids=["emptied", "cut short", "one bit flipped", "extended", "swapped with another"],
)
def test_a_damaged_entry_is_built_again(empty_cache, damage):
    path = store("kernel")
    assert is_cached("kernel")
    path.write_bytes(damage(path.read_bytes()))
    assert not is_cached("kernel")
    assert disk_cache.fetch("kernel", lambda: b"built a third time") == b"rebuilt"


def test_another_users_entry_is_not_trusted(empty_cache, monkeypatch):
    store("kernel")
    someone_else = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: someone_else)
    assert not is_cached("kernel")


def test_a_folder_that_cannot_be_made_is_no_error(tmp_path):
    (tmp_path / "file").write_text("kept")  # permissions would not stop a run as root
    finished = run_python(CHECKED_CALL, LANEWISE_CACHE_DIR=str(tmp_path / "file" / "cache"))
    assert finished.stderr == "" and (tmp_path / "file").read_text() == "kept"


def test_a_write_that_fails_midway_is_no_error_and_leaves_nothing(empty_cache):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run_python(limit, CHECKED_CALL, PYTHONDONTWRITEBYTECODE="1").stderr == ""
    assert not any(empty_cache.iterdir())


def test_the_default_folder_is_the_users_and_is_private(tmp_path, monkeypatch):
    monkeypatch.delenv("LANEWISE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_info()["directory"] == str(tmp_path / "lanewise")
    assert store("kernel").parent.stat().st_mode & 0o077 == 0


def test_a_user_without_a_home_needs_no_cache():
    script = """
        import pwd
        for name in ("HOME", "XDG_CACHE_HOME", "LANEWISE_CACHE_DIR"):
            os.environ.pop(name, None)
        pwd.getpwuid = {}.__getitem__
    """
    assert run_python(script, CHECKED_CALL).stderr == ""


def test_entries_are_private_in_a_folder_that_is_not(empty_cache):
    assert store("kernel").stat().st_mode & 0o077 == 0


def test_what_a_killed_process_left_half_written_is_trimmed(empty_cache):
    run_python("os.replace = lambda *_: os._exit(9)", CHECKED_CALL, status=9)
    assert clear_cache() == 1 and not any(empty_cache.iterdir())


def test_trimming_removes_what_was_used_longest_ago(empty_cache):
    paths = [store(name) for name in "abcd"]
    for age, path in enumerate(paths):
        os.utime(path, (age, age))
    assert is_cached("a")
    assert disk_cache.trim(2 * paths[0].stat().st_size) == 2
    assert set(empty_cache.iterdir()) == {paths[0], paths[3]}


def test_the_cache_trims_itself(empty_cache, monkeypatch):
    monkeypatch.setattr(disk_cache, "LIMIT_BYTES", 10_000)
    for number in range(3000):
        disk_cache.fetch(f"kernel {number}", lambda: bytes(100))
    assert 0 < cache_info()["entries"] < 1500


def test_clearing_leaves_other_files(empty_cache):
    paths = [store(name) for name in "ab"]
    (empty_cache / "notes.txt").write_text("kept")
    (empty_cache / "folder").mkdir()
    info = cache_info()
    assert (info["entries"], info["bytes"]) == (2, sum(path.stat().st_size for path in paths))
    assert clear_cache() == 2
    assert {path.name for path in empty_cache.iterdir()} == {"notes.txt", "folder"}


def test_clearing_a_folder_that_is_not_there(empty_cache):
    empty_cache.rmdir()
    assert clear_cache() == 0


def test_a_layers_code_outlives_its_place_in_the_memory_cache():
    script = """
        import gc
        from lanewise.codegen import loading

        layer, x = lw.Linear(np.ones((7, 5), np.float32)), np.ones((3, 5), np.float32)
        layer(x)
        for _ in range(300):  # enough loads for the linker to be replaced too
            loading._load.cache_clear()
            assert lw.MaxPool(3)(x[None]).all()
        gc.collect()
        print(layer(x).sum())
    """
    assert float(run_python(script).stdout) == 3 * 5 * 7
