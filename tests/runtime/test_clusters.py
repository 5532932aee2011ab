import os
import re
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from distributed import Client, LocalCluster

from command import refusal, succeeds, xsurvey
from surveys import wait_until
from xsurvey import XsurveyError
from xsurvey.runtime.profiles import built_in, read_profile

AWKWARD = 'it\'s $(touch pwned) 100%j; "é"'


def profile(folder, **keys):
    keys = {"system": "slurm", "workers": 2, "interface": "lo", **keys}
    (folder / "site.toml").write_text("".join(f"{key} = {value!r}\n" for key, value in keys.items()))
    return folder / "site.toml"


def test_a_submitted_run_survives_a_cancelled_worker(slurm, survey, tmp_path):
    run_file = survey.copy(folder := tmp_path / AWKWARD)
    printed = succeeds("submit", run_file, "--cluster", profile(folder), cwd=folder)
    wait_until(lambda: list(folder.glob("results/*/*/_run/*.mark")))
    victim = slurm("squeue", "-h", "-t", "R", "-n", "xsurvey-worker", "-o", "%i").split()[0]
    (keys,) = folder.glob("xsurvey-logs/.keys-*")
    assert stat.S_IMODE(keys.stat().st_mode) == 0o700
    ours = [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]
    assert {s.laddr.ip for each in ours for s in each.net_connections() if s.status == psutil.CONN_LISTEN} == {
        "127.0.0.1"
    }
    slurm("scancel", victim)
    wait_until(lambda: not slurm("squeue", "-h"))

    assert "2 of 2 stores finished" in Path(printed.partition("will be ")[2].strip()).read_text()
    assert "CANCELLED" in slurm("scontrol", "show", "job", victim)
    survey.assert_repeated_in(folder)
    assert not keys.exists()
    assert not list(tmp_path.rglob("pwned"))


def test_workers_retire_before_their_wall_time_and_are_replaced(slurm, survey, tmp_path):
    # The prologue uses up most of each job's one minute.
    late = "export XSURVEY_JOB_START=$((XSURVEY_JOB_START - 33))"
    run_file = survey.copy(folder := tmp_path / "run")
    run_file.write_text(
        run_file.read_text()
        + "".join(f'[[observation]]\nname = {n}\nspectra.inputs = "spectra.pha"\n' for n in range(25))
    )
    succeeds("run", run_file, "--cluster", profile(folder, workers=1, walltime="0:01:00", prologue=[late]))
    logs = sorted(folder.glob("xsurvey-logs/worker-*.log"))
    assert len(logs) > 1
    assert sum("retired" in log.read_text() for log in logs) >= len(logs) - 1
    survey.assert_repeated_in(folder)


def test_gpu_jobs_get_a_device_each_and_fail_without_a_real_one(slurm, survey, tmp_path):
    import jax

    if jax.default_backend() == "gpu":
        pytest.skip("the stand-in GPUs would be real")
    run_file = survey.copy(folder := tmp_path / "run")
    together = (
        'echo "has $CUDA_VISIBLE_DEVICES"; until [ $(cat xsurvey-logs/*.log | grep -c has) -ge 2 ]; do sleep 0.2; done'
    )
    result = xsurvey("run", run_file, "--cluster", profile(folder, device="gpu", prologue=[together]), cwd=folder)
    assert (result.returncode, "JAX finds no GPU" in result.stderr) == (1, True)
    devices = [re.search(r"has (\d)", log.read_text()) for log in sorted(folder.glob("xsurvey-logs/worker-*.log"))[:2]]
    assert {match[1] for match in devices} == {"0", "1"}
    wait_until(lambda: not slurm("squeue", "-h"))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"prologue": ["exit 1"], "workers": 1}, "keep ending"), ({"queue": "nowhere"}, "invalid partition")],
)
def test_jobs_that_cannot_start_end_the_run(slurm, survey, tmp_path, keys, cause):
    run_file = survey.copy(folder := tmp_path / "run")
    assert cause in refusal("run", run_file, "--cluster", profile(folder, **keys))


def test_a_single_piece_of_work_runs_as_a_job(slurm, toy_rmf, tmp_path):
    command = ["spectra", "simulate", "--rmf", toy_rmf, "--nh", 0, "--exposure", 1e4, "-o"]
    succeeds(*command, "queued.pha", "--cluster", profile(tmp_path), cwd=tmp_path)
    succeeds(*command, "here.pha", cwd=tmp_path)
    assert len(list(tmp_path.glob("xsurvey-logs/worker-*.log"))) == 1
    assert (tmp_path / "queued.pha").read_bytes() == (tmp_path / "here.pha").read_bytes()


def test_a_local_gpu_profile_needs_a_gpu(survey, tmp_path):
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": ""}
    assert "no GPU" in refusal("run", survey.copy(tmp_path / "run"), "--cluster", "local-gpu", env=environment)


@pytest.mark.parametrize(
    ("name", "header"), [("slurm-gpu", "#SBATCH -t 12:00:00"), ("pbs", "#PBS -l walltime=12:00:00")]
)
def test_a_dry_run_prints_a_script_that_keeps_paths_as_text(survey, tmp_path, name, header):
    run_file = survey.copy(folder := tmp_path / AWKWARD)
    script = succeeds("submit", run_file, "--cluster", name, "--dry-run", cwd=folder)
    assert header in script
    assert not (folder / "results").exists()
    echo = script.splitlines()[-1].replace(f"exec {sys.executable}", "printf '%s\\n'")
    assert (
        str(run_file)
        in subprocess.run(["bash", "-c", echo], capture_output=True, text=True, cwd=tmp_path).stdout.splitlines()
    )


def test_an_existing_cluster(survey, tmp_path):
    run_file, file = survey.copy(folder := tmp_path / "run"), tmp_path / "scheduler.json"
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options, env={"PJRT_NPROC": "1"}) as cluster, Client(cluster) as client:
        client.write_scheduler_file(file)
        succeeds("run", run_file, "--scheduler-file", file)
    survey.assert_repeated_in(folder)


def test_profiles(tmp_path):
    assert [read_profile(name).device for name in built_in()] == ["cpu", "gpu", "cpu", "cpu", "gpu"]
    assert read_profile(profile(tmp_path, walltime="1-00:30:00", memory_per_worker="3 GiB")).walltime == 88200
    mistakes = {
        "walltime: should be": {"walltime": "2h"},
        "did you mean queue": {"qeue": "a"},
        "account: String should match": {"account": "a b; c"},
        "memory_per_worker": {"memory_per_worker": 4},
    }
    for cause, keys in mistakes.items():
        with pytest.raises(XsurveyError, match=cause):
            read_profile(profile(tmp_path, **keys))
