"""What a run may and may not do to a store, with a job too small to need workers."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest
import xarray as xr
import zarr

import xsurvey
from xsurvey import XsurveyError, XsurveyWarning
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job import Done, Job, Stage, Task
from xsurvey.runtime.runner import run_job, run_jobs
from xsurvey.store import lock, workspace, zarr_store
from xsurvey.store.finished import open_finished
from xsurvey.store.output import staged
from xsurvey.store.provenance import InputFile
from xsurvey.store.workspace import Workspace

VARIABLES = {"value": zarr_store.Variable("the number in the input")}


class Copy(Task):
    def __call__(self):
        source, group, meanwhile = self.argument
        meanwhile()
        values = {"value": np.full(4, float(source.read_text()))}
        return Done(None, zarr_store.write_region(group, np.s_[:,], values))


def run(folder, overwrite=False, meanwhile=lambda: None, **settings):
    """Copies the number in a file into a store's root and into a group of it."""

    def stages(space):
        space.begin({"inputs": [InputFile.at(folder / "input").record()], "settings": settings})
        for name, group in (("root", space.store), ("bins", space.store / "bins")):
            zarr_store.add_variables(group, VARIABLES, {"x": 4}, (2,))
            yield Stage(name, [Copy("xsurvey:none", (folder / "input", group, meanwhile))])
        zarr_store.write_group(space.store / "bins", {})
        return {}

    run_job(Job(folder / "out.zarr", "maps", stages), Execution(), overwrite)
    return float(xr.open_zarr(folder / "out.zarr")["value"][0])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "input").write_text("1")
    return tmp_path


def files_in(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file() and "_run" not in path.parts}


def add_variable(store, group=None):
    xr.Dataset({"mine": ("x", np.arange(4.0), {"long_name": "mine"})}).to_zarr(store, mode="a", group=group)


ADDITIONS = {
    "variable": add_variable,
    "variable in our group": lambda store: add_variable(store, "bins"),
    "group": lambda store: add_variable(store, "analysis/first/second"),
    "empty group": lambda store: zarr.open_group(store / "empty", mode="w"),
    "copy of ours": lambda store: shutil.copytree(store / "value", store / "value_before"),
    "dotfile": lambda store: (store / ".notes").write_text("mine"),
    "file in a variable": lambda store: (store / "value" / "notes.partial").write_text("mine"),
}
adding = pytest.mark.parametrize("add", ADDITIONS.values(), ids=ADDITIONS)
pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


@adding
@pytest.mark.parametrize("is_finished", [True, False])
def test_additions_outlive_a_repair_and_stop_an_overwrite(folder, add, is_finished):
    run(folder)
    ours = files_in(store := folder / "out.zarr")
    add(store)
    added = {path: content for path, content in files_in(store).items() if path not in ours}
    for group in (store, store / "bins"):
        (group / "value/c.0").write_bytes(b"damaged")
    assert run(folder) == 1
    if not is_finished:
        for name in ("zarr.json", "value/c.1"):
            (store / name).unlink()
    with pytest.raises(XsurveyError, match="would be lost"):
        run(folder, overwrite=True, other=True)
    kept = {path: content for path, content in files_in(store).items() if path in added}
    assert kept.keys() == added.keys()
    assert all(kept[path] == content for path, content in added.items() if path.name != "zarr.json")


def test_a_repaired_store_still_shows_what_was_added(folder):
    run(folder)
    add_variable(store := folder / "out.zarr", "analysis/first/second")
    zarr.open_group(store).attrs["note"] = "mine"
    run(folder)
    assert xr.open_zarr(store).attrs["note"] == "mine"
    assert zarr.open_consolidated(store)["analysis/first/second/mine"][3] == 3


def test_what_is_added_during_an_overwrite_stays_too(folder):
    run(folder)
    notes = folder / "out.zarr/.notes"
    with pytest.raises(XsurveyError, match="would be lost"):
        run(folder, overwrite=True, meanwhile=notes.touch, other=True)
    notes.rename(notes.with_name(".DS_Store"))
    run(folder, overwrite=True, other=True)
    assert xr.open_zarr(folder / "out.zarr").attrs["settings"] == {"other": True}


@adding
def test_additions_stop_the_overwrite_of_a_simulated_cube(tmp_path, add):
    def simulate():
        with staged(tmp_path / "cube.zarr", True, lambda path: True) as path:
            zarr_store.add_variables(path, VARIABLES, {"x": 4}, (2,))
            zarr_store.finish_store(path, "cube", {})

    simulate()
    simulate()
    add(tmp_path / "cube.zarr")
    with pytest.raises(XsurveyError, match="would be lost"):
        simulate()


def test_additions_stop_the_overwrite_of_simulated_frames(tmp_path):
    for options in ({}, {"gain": 4.0}, {}):
        xsurvey.simulate_frames(store := tmp_path / "frames.zarr", 2, overwrite=True, **options)
    zarr.open_group(store).create_array("mine", data=np.arange(3))
    with pytest.raises(XsurveyError, match="mine: is not part"):
        xsurvey.simulate_frames(store, 2, overwrite=True)


@pytest.mark.parametrize("then_fails", [False, True])
def test_work_on_a_replaced_input_is_refused_and_never_resumed(folder, then_fails):
    texts = iter(["2", "not a number" if then_fails else "2"])
    with pytest.raises(XsurveyError, match="input: was changed or removed during the run"):
        run(folder, meanwhile=lambda: (folder / "input").write_text(next(texts)))
    assert not (folder / "out.zarr/zarr.json").exists()
    (folder / "input").write_text("1")
    assert run(folder) == 1


def test_an_input_that_was_only_touched_gives_a_warning(folder):
    with pytest.warns(XsurveyWarning, match="touched during the run"):
        assert run(folder, meanwhile=lambda: os.utime(folder / "input", (5, 5))) == 1


@pytest.mark.parametrize("has_lost_its_record", [False, True])
def test_a_store_of_another_release_opens_but_is_not_taken_for_this_ones(folder, monkeypatch, has_lost_its_record):
    with monkeypatch.context() as patch:
        patch.setattr(workspace, "release", lambda: "0.1.0+0badc0de")
        run(folder)
    if has_lost_its_record:
        (folder / "out.zarr/_run/identity").write_text("damaged")
    before = files_in(folder / "out.zarr")
    with pytest.raises(XsurveyError, match=("damaged" if has_lost_its_record else r"0\.1\.0") + ".*--overwrite"):
        run(folder)
    assert files_in(folder / "out.zarr") == before
    assert run(folder, overwrite=True) == run(folder) == 1


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def no_flock(monkeypatch, request):
    def unsupported(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", unsupported)


def test_without_flock_a_live_writer_is_refused_and_a_killed_one_is_not(folder, no_flock):
    holds = "import sys, pathlib, xsurvey.store.lock as l; l.WriterLock(pathlib.Path(sys.argv[1])); print(); input()"
    (ledger := folder / "out.zarr/_run").mkdir(parents=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", holds, ledger], **pipes) as writer:
        writer.stdout.readline()
        assert xsurvey.store_status(ledger.parent).state == "running"
        with pytest.raises(XsurveyError, match=f"another run is writing it.*{writer.pid}"):
            run(folder)
        writer.kill()
    assert xsurvey.store_status(ledger.parent).state == "interrupted"
    assert run(folder) == run(folder, overwrite=True, other=True) == 1
    assert xsurvey.store_status(ledger.parent, verify=True).state == "finished"


def test_a_writer_on_another_machine_holds_the_store_while_it_renews_its_claim(folder, no_flock, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(lock, "_host", lambda: "node7")
        elsewhere = Workspace(folder / "out.zarr", "maps", overwrite=False)
    with closing(elsewhere):
        (claim,) = (folder / "out.zarr/_run").glob("writer*")
        lapsed = (time.time() - lock.LAPSE_SECONDS - 1,) * 2
        os.utime(claim, lapsed)
        for held in lock._held:
            held.renew()
        with pytest.raises(XsurveyError, match="on node7"):
            run(folder)
        os.utime(claim, lapsed)
        assert run(folder) == 1


def test_a_full_disk_in_a_survey_is_one_line_with_a_remedy(folder):
    def fill():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def stages(space):
        space.begin({})
        yield Stage("root", [Copy("xsurvey:none", (folder / "input", space.store, fill))])

    (outcome,) = run_jobs([(Job(folder / "out.zarr", "maps", stages), lambda *_: None)], Execution())
    with pytest.raises(XsurveyError, match=r"out\.zarr: .*No space left.*which resumes\Z"):
        raise outcome


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize("number", ["nan", "1"])
def test_a_store_that_xarray_has_written_again_opens_unless_values_are_lost(folder, number):
    (folder / "input").write_text(number)
    run(folder)
    data = xr.open_zarr(store := folder / "out.zarr").load()
    data.assign(twice=2 * data["value"]).to_zarr(store, mode="a")
    assert (store / "value/c.0").exists() == (number == "1")
    xr.testing.assert_equal(open_finished(store)["value"], data["value"])
    if number == "1":
        (store / "value/c.0").unlink()
        with pytest.raises(XsurveyError, match=r"value/c\.0 is damaged or lost"):
            open_finished(store)
    shutil.rmtree(store / "value")
    with pytest.raises(XsurveyError, match="damaged or lost"):
        open_finished(store)
