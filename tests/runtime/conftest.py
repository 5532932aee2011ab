import io
import logging
import os
import shutil
import socket
import subprocess
import time

import pytest

import toy
import xsurvey
from command import succeeds
from surveys import Survey, wait_until

RUN_FILE = """
[spectra]
nh = 0.1

[[observation]]
name = "both"
spectra.inputs = "spectra.pha"
frames.inputs = ["frames.*"]
"""


@pytest.fixture(scope="session")
def survey(tmp_path_factory, toy_rmf):
    """A small survey with both pipelines and several tasks in each, and an undisturbed run of it."""
    folder = tmp_path_factory.mktemp("survey")
    xsurvey.simulate_spectra(folder / "spectra.pha", rmf=toy_rmf, nh=toy.NH, exposure=1e5, shape=2900)
    xsurvey.simulate_frames(folder / "frames.fits", 120_000)
    (folder / "survey.toml").write_text(RUN_FILE)
    succeeds("run", folder / "survey.toml", "--workers", 2)
    return Survey(folder)


@pytest.fixture
def said():
    """Gives what runs have said so far. Dask mutes pytest's own handlers while a cluster is up."""
    handler, log = logging.StreamHandler(text := io.StringIO()), logging.getLogger("xsurvey")
    log.addHandler(handler)
    yield text.getvalue
    log.removeHandler(handler)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """A real one-node Slurm on loopback, with two stand-in GPUs."""
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))) or os.geteuid():
        pytest.skip("needs root and Debian's slurmctld, slurmd, slurm-client and munge")
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().split(".")[0]
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o400)
    for number, device in enumerate(("/dev/null", "/dev/zero")):
        (folder / f"gpu{number}").symlink_to(device)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
    settings = {
        "ClusterName": "tests",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": _free_port(),
        "SlurmdPort": _free_port(),
        "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
        "SlurmUser": "root",
        "AuthInfo": f"socket={folder}/munge",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "spool",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core_Memory",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "SlurmdParameters": "config_overrides",
        "MpiDefault": "none",
        "KillWait": 2,
        "GresTypes": "gpu",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=6 RealMemory=12000 Gres=gpu:2",
        "PartitionName": "main Nodes=ALL Default=YES State=UP",
    }
    (folder / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    for name in ("state", "spool"):
        (folder / name).mkdir()

    def ask(*command):
        return subprocess.run(command, capture_output=True, text=True).stdout

    munge = [f"--{option}={folder}/{name}" for option, name in
             {"key-file": "key", "socket": "munge", "pid-file": "munged.pid", "seed-file": "seed"}.items()]  # fmt: skip
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        daemons = []
        try:
            for command in (["munged", "--foreground", "--force", *munge], ["slurmctld", "-D"], ["slurmd", "-D"]):
                daemons.append(subprocess.Popen(command, stdout=log, stderr=log))
                time.sleep(0.5)
            wait_until(lambda: ask("sinfo", "-h", "-o", "%T").strip() == "idle")
            yield ask
            ask("scancel", "--me")
            wait_until(lambda: not ask("squeue", "-h"))
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()
