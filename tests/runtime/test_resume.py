import os
import random
import shutil
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
import xarray as xr

from command import COMMAND, refusal, succeeds, xsurvey
from surveys import STORES, wait_until, written
from xsurvey.store.ledger import Ledger

MAPS, EVENTS = STORES


def start(run_file, *options):
    return psutil.Popen(
        [*COMMAND, "run", run_file, "--workers", "2", *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def marked(folder):
    """The files of finished tasks, and when they were written."""
    files = [
        folder / store / name
        for store in STORES
        for mark in Ledger(folder / store).marks().values()
        for name in mark.files
    ]
    return {path: time for path, time in written(folder).items() if path in files}


def test_results_do_not_depend_on_the_workers(survey, tmp_path):
    succeeds("run", survey.copy(tmp_path / "one"), "--workers", 1)
    survey.assert_repeated_in(tmp_path / "one")


@pytest.mark.parametrize("seed", range(int(os.environ.get("XSURVEY_KILLS", 4))))
def test_killed_at_a_random_moment(survey, tmp_path, seed):
    rng, folder = random.Random(seed), tmp_path / "run"
    driver = start(run_file := survey.copy(folder))
    tasks = rng.randrange(9)
    wait_until(
        lambda: (
            driver.poll() is not None
            or (driver.children() and len(list(folder.glob("results/*/*/_run/*.mark"))) >= tasks)
        )
    )
    time.sleep(rng.uniform(0, 0.2 if tasks else 2))
    with suppress(psutil.NoSuchProcess, IndexError):  # it may have just finished
        workers = driver.children()
        (rng.choice(workers) if seed % 2 else driver).kill()
    if seed % 2:
        assert driver.wait() == 0
    else:
        assert not psutil.wait_procs([driver, *workers], 20)[1] or all(map(is_dead, workers))
        for store in STORES:
            if "finish" not in Ledger(folder / store).marks() and not (folder / store / "zarr.json").exists():
                with pytest.raises((FileNotFoundError, ValueError)):
                    xr.open_zarr(folder / store)
    done = marked(folder)
    succeeds("run", run_file)
    survey.assert_repeated_in(folder)
    assert done.items() <= written(folder).items()


def is_dead(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("store", "pattern", "rewritten"),
    [
        (MAPS, "kT/c.11", "c.11"),
        (EVENTS, "energy/c.0", "c.0"),
        (MAPS, "zarr.json", None),
        (MAPS, "_run/identity", None),
    ],
)
def test_a_flipped_bit_is_found_and_repaired(survey, tmp_path, store, pattern, rewritten):
    run_file = survey.copy(folder := tmp_path / "run", results=True)
    victim = folder / store / pattern
    content = bytearray(victim.read_bytes())
    content[len(content) // 2] ^= 4
    victim.write_bytes(content)
    before = written(folder)
    verdict = xsurvey("status", folder / store, "--verify")
    assert (verdict.returncode, "damaged" in verdict.stdout) == (1, True)
    if rewritten:
        with pytest.raises(ValueError, match="checksum"):
            xr.open_zarr(folder / store).load()
    succeeds("run", run_file)
    survey.assert_repeated_in(folder)
    changed = {(path.parents[1], path.name) for path, time in written(folder).items() if time != before[path]}
    assert changed == ({(folder / store, rewritten)} if rewritten else set())


def test_a_finished_store_is_left_alone_and_a_changed_input_refused(survey, tmp_path):
    run_file = survey.copy(folder := tmp_path / "run", results=True)
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}
    assert "2 of 2 stores finished" in succeeds("run", run_file)
    assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}
    with (folder / "spectra.pha").open("r+b") as file:
        file.seek(100_000)
        file.write(b"\1")
    assert "inputs[0] has changed" in refusal("run", run_file)


def test_two_runs_cannot_share_a_store(survey, tmp_path):
    first = start(run_file := survey.copy(folder := tmp_path / "run"))
    wait_until(lambda: all((folder / store / "_run/progress").exists() for store in STORES))
    first.suspend()
    second, status = xsurvey("run", run_file), succeeds("status", folder / MAPS)
    first.resume()
    assert (second.returncode, second.stderr.count("another run is writing it")) == (1, 2)
    assert "running" in status
    assert first.wait() == 0
    survey.assert_repeated_in(folder)


def test_a_full_disk(survey, tmp_path):
    run_file, results = survey.copy(folder := tmp_path / "run"), folder / "results"
    results.mkdir()
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=700k", "none", results]).returncode
    ):
        pytest.skip("needs the right to mount a small file system")
    try:
        full = xsurvey("run", run_file)
        assert (full.returncode, "No space left" in full.stdout, "Traceback" in full.stderr) == (1, True, False)
        assert '.py", line' not in full.stderr
        assert "finished" not in succeeds("status", folder / MAPS).splitlines()[0].split(":")[-1]
        subprocess.run(["mount", "-o", "remount,size=500m", results], check=True)
        done = marked(folder)
        succeeds("run", run_file)
        survey.assert_repeated_in(folder)
        assert done.items() <= written(folder).items()
    finally:
        subprocess.run(["umount", "--lazy", results], check=True)


def test_a_local_cluster_listens_on_loopback_only(survey, tmp_path):
    driver = start(survey.copy(folder := tmp_path / "run"))
    wait_until(lambda: list(folder.glob("results/*/*/_run/*.mark")))
    sockets = [each for process in (driver, *driver.children()) for each in process.net_connections()]
    assert driver.wait() == 0
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_an_interrupted_overwrite_resumes_and_spares_the_users_files(survey, tmp_path):
    run_file = survey.copy(folder := tmp_path / "run", results=True)
    run_file.write_text(run_file.read_text().replace("nh = 0.1", "nh = 0.2"))
    (notes := folder / MAPS / "notes.txt").write_text("mine")
    assert "notes.txt" in refusal("run", run_file, "--overwrite")
    notes.unlink()

    before, driver = written(folder), start(run_file, "--overwrite")
    wait_until(lambda: list(folder.glob("results/both/maps.zarr.new/_run/*.mark")))
    driver.kill()
    driver.wait()
    assert xr.open_zarr(folder / MAPS).attrs["settings"]["nh"] == 0.1
    assert "maps.zarr.new" in succeeds("status", folder / MAPS)
    succeeds("run", run_file, "--overwrite")
    assert xr.open_zarr(folder / MAPS).attrs["settings"]["nh"] == 0.2
    assert {path.parents[1] for path, time in written(folder).items() if time != before[path]} == {folder / MAPS}


def test_a_store_that_has_lost_files_is_neither_replaced_nor_trusted(survey, tmp_path):
    run_file = survey.copy(folder := tmp_path / "run", results=True)
    for name in ("_run/marks", "_run/lock", "status/c.0"):
        (folder / MAPS / name).unlink()
    assert xr.open_zarr(folder / MAPS)["status"][:256].all()
    assert "damaged" in xsurvey("status", folder / MAPS, "--verify").stdout
    run_file.write_text(run_file.read_text().replace("nh = 0.1", "nh = 0.2"))
    assert "nh was 0.1" in refusal("run", run_file)
