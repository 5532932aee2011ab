import ast
import errno
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xsurvey.errors import XsurveyError
from xsurvey.runtime.cache import cached_on_disk
from xsurvey.store import code_digest
from xsurvey.store.provenance import InputFile
from xsurvey_kernels.checked_files import read_checked, write_checked

KERNEL = """
import jax, numpy as np
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey_kernels.programs import Program
use_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
@Program
def doubled(values):
    return 2 * values
print(doubled(np.arange(3)))
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XSURVEY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def ramp():
    @cached_on_disk
    def ramp(size):
        ramp.builds += 1
        return {"values": np.arange(size, dtype=float).reshape(2, -1).T}

    ramp.builds = 0
    return ramp


@given(st.lists(st.binary(max_size=40), min_size=1, max_size=3), st.data())
def test_any_damage_to_an_entry_is_seen(tmp_path_factory, parts, data):
    write_checked(path := tmp_path_factory.mktemp("entry") / "entry", parts)
    assert list(map(bytes, read_checked(path))) == parts
    whole = path.read_bytes()
    place = data.draw(st.integers(0, len(whole) - 1))
    for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :], whole + b"\0"):
        path.write_bytes(damaged)
        assert read_checked(path) is None


def test_a_table_with_a_block_of_zeros_is_built_again(cache, ramp):
    truth = ramp(100_000)["values"]
    (entry,) = (cache / "tables").iterdir()
    with entry.open("r+b") as file:
        file.seek(200_000)
        file.write(bytes(2**16))
    for _ in range(2):
        np.testing.assert_array_equal(ramp(100_000)["values"], truth)
    assert ramp.builds == 2


@pytest.mark.parametrize("cause", [errno.EROFS, errno.ENOSPC])
def test_a_cache_that_cannot_be_written_still_serves(cache, ramp, monkeypatch, cause):
    ramp(4)
    opened = Path.open

    def refuse(*_):
        raise OSError(cause, os.strerror(cause))

    monkeypatch.setattr(Path, "open", lambda path, mode="r", **_: refuse() if "w" in mode else opened(path, mode))
    monkeypatch.setattr(os, "utime", refuse)
    assert (ramp(4)["values"].sum(), ramp(6)["values"].sum(), ramp.builds) == (6, 15, 2)


def test_a_cache_without_flock(cache, ramp, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    assert (ramp(4)["values"].sum(), ramp(4)["values"].sum(), ramp.builds) == (6, 6, 1)


def test_a_replaced_file_is_not_cached_under_its_old_fingerprint(cache, tmp_path):
    content = cached_on_disk(lambda files: files[0].path.read_text())
    (path := tmp_path / "response").write_text("old")
    file = InputFile.at(path)
    path.write_text("new")
    with pytest.raises(XsurveyError, match="changed or removed during the run"):
        content((file,))
    path.write_text("old")
    assert content((file,)) == "old"


def test_damaged_programs_and_kernels_are_made_again(cache):
    def run():
        result = subprocess.run([sys.executable, "-c", KERNEL], capture_output=True, text=True, check=True)
        assert (result.stdout, result.stderr) == ("[0 2 4]\n", "")

    run()
    entries = list((cache / "kernels").iterdir())
    assert {entry.name.startswith("traced") for entry in entries} == {True, False}
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-40] + bytes(40))
    run()
    assert all(map(read_checked, entries))


def test_a_tables_key_covers_every_import():
    for package, folder in code_digest.PACKAGES.items():
        for path in folder.rglob("*.py"):
            module = ".".join((package, *path.relative_to(folder).with_suffix("").parts))
            names = []
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    names += [alias.name for alias in node.names]
                elif isinstance(node, ast.ImportFrom):
                    assert not node.level, f"{path} has a relative import"
                    names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
            assert set(filter(None, map(code_digest._source, names))) <= code_digest.imported_files(module)
