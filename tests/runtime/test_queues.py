"""Job headers, and the keeping of worker jobs in a real Slurm's queue."""

import os
import shutil
import subprocess
from pathlib import Path

import dask
import pytest

import chores
from chores import once_said
from surveys import wait_until
from xsurvey import XsurveyError
from xsurvey.runtime import directives, queued, silence
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job_scripts import driver_script, worker_script
from xsurvey.runtime.profiles import Profile, read_profile
from xsurvey.runtime.runner import run_tasks
from xsurvey.runtime.submission import submit_once

SLURM_CLASHES = [
    ("--mem-per-cpu=1G", "--mem="),
    ("--qos=normal --mem-per-gpu 1G", "--mem="),
    ("#SBATCH --mem 1G", "--mem="),
    ("--cpus-per-gpu=1", "--cpus-per-task"),
    ("-c3", "--cpus-per-task"),
    ("--gpus-per-node=1", "--gres"),
    ("-G 1", "--gres"),
    ("--time=30", "-t "),
]


def header(system="slurm", **keys):
    script = worker_script(Profile(system=system, workers=1, **keys), ["none"], Path("/logs"))
    return [line.partition(" ")[2] for line in script.partition("\n\n")[0].splitlines()[1:]]


def on_slurm(folder, **keys):
    keys = {"system": "slurm", "workers": 1, "interface": "lo", "memory_per_worker": "500MB", **keys}
    keys["prologue"] = [f"export PYTHONPATH={Path(chores.__file__).parent}:$PYTHONPATH", *keys.get("prologue", [])]
    (folder / "site.toml").write_text("".join(f"{key} = {value!r}\n" for key, value in keys.items()))
    return Execution(cluster=folder / "site.toml", logs=folder / "logs")


@pytest.mark.parametrize(
    ("system", "directive", "ours"),
    [
        *(("slurm", *clash) for clash in SLURM_CLASHES),
        ("pbs", "-l select=1:ncpus=8:model=sky", "-l select=1:ncpus=2"),
        ("pbs", "-l nodes=1:ppn=4,walltime=1:00:00", "-l walltime=02"),
    ],
)
def test_a_directive_takes_the_place_of_our_line(system, directive, ours):
    usual, lines = header(system, device="gpu"), header(system, device="gpu", directives=[directive])
    assert [line for line in usual if line.startswith(ours)]
    assert not [line for line in lines if line.startswith(ours)]
    assert directive.removeprefix("#SBATCH ") in lines


def test_other_directives_leave_our_lines():
    others = ["--mem-bind=local", '--comment="--mem=1 -t 5"', "--time-min=5", "--gpu-bind=closest"]
    assert set(header(device="gpu", directives=others)) == {*header(device="gpu"), *others}
    assert header(device="gpu", directives=["--gres=tmp:10G"])[-1] == "--gres=tmp:10G,gpu:1"
    assert header(device="gpu", directives=["--gres=gpu:a100:1"])[-1] == "--gres=gpu:a100:1"
    assert header("pbs", workers_per_job=4, directives=["-l mem=9gb"])[-2:] == ["-l mem=9gb", "-l ncpus=4"]


@pytest.mark.parametrize("directive", ["--array=1-4", "-W", "module load cuda", '--comment="open'])
def test_directives_that_cannot_work_are_refused(tmp_path, directive):
    (tmp_path / "site.toml").write_text(f"system = 'slurm'\nworkers = 1\ndriver_directives = ['{directive}']")
    with pytest.raises(XsurveyError, match=f"site.toml.*{directive}"):
        read_profile(tmp_path / "site.toml")


def test_time_limits_are_read_as_each_scheduler_reads_them():
    slurm = {"5": 300, "5:30": 330, "2:05:30": 7530, "1-2": 93600, "1-2:05": 93900, "1-0:0:1": 86401, "0": None}
    assert {text: directives.time_limit("slurm", [f"-t {text}"]) for text in slurm} == slurm
    pbs = {"90": 90, "5:30": 330, "2:05:30": 7530}
    assert {text: directives.time_limit("pbs", [f"-l walltime={text}"]) for text in pbs} == pbs


@pytest.mark.parametrize("system", ["slurm", "pbs"])
def test_a_users_jobqueue_settings_stay_out(system, tmp_path):
    usual = header(system)
    theirs = {"queue": "theirs", "account": "theirs", "job-mem": "99G", "job-cpu": 99, "job-extra": ["--theirs"]}
    theirs |= {"log-directory": str(tmp_path / "theirs"), "job-directives-skip": ["-t", "-l"], "project": "theirs"}
    with dask.config.set({f"jobqueue.{system}.{key}": value for key, value in theirs.items()}):
        assert header(system) == usual
        assert dask.config.get(f"jobqueue.{system}.queue") == "theirs"
    assert not (tmp_path / "theirs").exists()


@pytest.mark.parametrize("directive", [directive for directive, _ in SLURM_CLASHES])
def test_slurm_accepts_the_header(slurm, tmp_path, directive):
    profile = Profile(system="slurm", workers=1, device="gpu", directives=[directive])
    script = worker_script(profile, ["none"], tmp_path)
    result = subprocess.run(["sbatch", "--test-only"], input=script, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_run_is_queued_once(slurm, tmp_path, monkeypatch):
    theirs = {"SQUEUE_STATES": "R", "SBATCH_TIMELIMIT": "1", "SBATCH_MEM_PER_CPU": "1", "SBATCH_ARRAY_INX": "1-2"}
    profile = Profile(system="slurm", workers=1, driver_directives=["--hold"])
    script, record = driver_script(profile, ["none"], tmp_path), tmp_path / "survey.toml.job"
    with monkeypatch.context() as patch:
        for name, value in theirs.items():
            patch.setenv(name, value)
        job = submit_once("slurm", script, record)
        with pytest.raises(XsurveyError, match=f"survey.toml: is already submitted as job {job.number}.*JobHeld"):
            submit_once("slurm", script, record)
    assert slurm("squeue", "-h", "-o", "%i %l %m").split() == [job.number, "12:00:00", "2G"]
    slurm("scancel", job.number)
    slurm("scancel", (again := submit_once("slurm", script, record)).number)
    assert again != job


def test_idle_jobs_are_released_during_a_long_last_task(slurm, tmp_path, monkeypatch):
    monkeypatch.setattr(queued, "IDLE_SECONDS", 1)
    (tmp_path / "met").mkdir()
    work = chores.tasks("gather", [(tmp_path / "met", 5)] * 10) + chores.tasks("outlast_other_jobs", [tmp_path / "met"])
    assert len(run_tasks(work, on_slurm(tmp_path, workers=6))) == 11
    assert len(list(tmp_path.glob("logs/worker-*.log"))) == 6


def test_a_job_whose_worker_has_frozen_is_replaced(slurm, tmp_path, monkeypatch):
    monkeypatch.setattr(queued, "MAX_START_SECONDS", 1)
    run_tasks(chores.tasks("be_dropped", [(tmp_path / "dropped", True)]), on_slurm(tmp_path))
    assert len(list(tmp_path.glob("logs/worker-*.log"))) == 2


def test_the_queues_reason_for_a_wait_is_given(slurm, tmp_path, monkeypatch, said):
    monkeypatch.setattr(silence, "FIRST_SECONDS", 0.3)
    wait_until(lambda: not slurm("squeue", "-h"))

    def release():
        slurm("scontrol", "release", slurm("squeue", "-h", "-o", "%i").strip())

    with once_said(said, "1 worker job(s) in the queue: JobHeld", release):
        run_tasks(chores.tasks("where", [0]), on_slurm(tmp_path, directives=["--hold"]))


def test_jobs_are_followed_and_cancelled_on_their_own_cluster(slurm, tmp_path, monkeypatch):
    """Slurm's --clusters needs a database, so wrappers present the one real cluster as `other`, beside an empty one."""
    there = '[ "$1" = --clusters=other ] || {{ echo "$0" >>{0}/misaimed; exit; }}; shift; {1} {2} "$@"'
    real = {name: shutil.which(name) for name in ("sbatch", "squeue", "scancel")}
    wrappers = {
        "sbatch": f'grep -v -e --clusters= | {real["sbatch"]} "$@" | sed "s/$/;other/"',
        "squeue": there.format(tmp_path, "echo CLUSTER: other;", real["squeue"]),
        "scancel": there.format(tmp_path, f"touch {tmp_path}/cancelled;", real["scancel"]),
    }
    for name, line in wrappers.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    run_tasks(chores.tasks("where", [2]), on_slurm(tmp_path, directives=["--clusters=other"]))
    assert len(list(tmp_path.glob("logs/worker-*.log"))) == 1
    assert ((tmp_path / "cancelled").exists(), (tmp_path / "misaimed").exists()) == (True, False)


def test_jobs_that_retire_are_replaced_while_tasks_get_done(slurm, tmp_path):
    late = "export XSURVEY_JOB_START=$((XSURVEY_JOB_START - 33))"  # leaves some ten seconds of the minute
    results = run_tasks(chores.tasks("where", [0.5] * 30), on_slurm(tmp_path, directives=["-t 1"], prologue=[late]))
    assert len({result["pid"] for result in results}) > 1
    assert "retired" in min(tmp_path.glob("logs/worker-*.log"), key=os.path.getmtime).read_text()


def test_jobs_that_keep_dying_end_the_run(slurm, tmp_path):
    with pytest.raises(XsurveyError, match="keep ending"):
        run_tasks(chores.tasks("where", [0]), on_slurm(tmp_path, prologue=["exit 1"]))
