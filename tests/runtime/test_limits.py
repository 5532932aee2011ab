import dask.system
import psutil
import pytest

from xsurvey.runtime import local
from xsurvey.runtime.limits import usable_cores, usable_memory

GB = 1024**3
V1 = "3:cpu,cpuacct:{group}\n2:memory:{group}\n1:cpuset:/elsewhere\n0::/\n"
NO_LIMIT_V1 = 9223372036854771712


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    memory = psutil.virtual_memory()._replace(total=512 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(dask.system, "CPU_COUNT", 64)


def process(folder, version, group, files, root="/"):
    """A copy of what the kernel shows in /proc/self and /sys/fs/cgroup."""
    if version == 1:
        cgroup = V1.format(group=group)
        mounts = [f"{folder}/{name} rw - cgroup cgroup rw,{name}" for name in ("cpu,cpuacct", "memory", "cpuset")]
    else:
        cgroup, mounts = f"0::{group}\n", [f"{folder} rw shared:9 - cgroup2 cgroup2 rw,nsdelegate"]
    mountinfo = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + "".join(f"30 20 0:26 {root} {line}\n" for line in mounts)
    for name, content in {"cgroup": cgroup, "mountinfo": mountinfo, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}".rstrip() + "\n")
    return folder


@pytest.mark.parametrize(
    ("version", "group", "root", "files"),
    [
        (2, "/slurm/job_7/step/task", "/", {
            "slurm/job_7/memory.max": 6 * GB, "slurm/job_7/step/task/memory.max": "max", "slurm/job_8/memory.max": GB,
            "slurm/cpu.max": "250000 100000", "slurm/job_7/step/task/cpu.max": "max 100000",
        }),
        (2, "/", "/", {"memory.max": 9 * GB, "memory.high": 6 * GB, "cpu.max": "300000 100000"}),
        (1, "/slurm/job_7/step", "/", {
            "memory/slurm/job_7/memory.limit_in_bytes": 6 * GB, "memory/memory.limit_in_bytes": NO_LIMIT_V1,
            "cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us": 150000, "cpu,cpuacct/slurm/job_7/cpu.cfs_period_us": 50000,
            "cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100000,
        }),
        (1, "/docker/abc", "/docker/abc", {
            "memory/memory.limit_in_bytes": 6 * GB,
            "cpu,cpuacct/cpu.cfs_quota_us": 300000, "cpu,cpuacct/cpu.cfs_period_us": 100000,
        }),
    ],
)  # fmt: skip
def test_the_tightest_cgroup_above_the_process_holds(tmp_path, version, group, root, files):
    process(tmp_path, version, group, files, root)
    assert (usable_memory(tmp_path), usable_cores(tmp_path)) == (6 * GB, 3)


def test_without_cgroups_the_machine_is_the_limit(tmp_path):
    assert (usable_memory(tmp_path), usable_cores(tmp_path)) == (512 * GB, 64)


@pytest.mark.parametrize(("memory", "gpus", "workers"), [(6, 0, 3), (6, 1, 2), (1, 0, 1), (500, 0, 64)])
def test_the_default_number_of_workers_fits_the_limits(tmp_path, monkeypatch, memory, gpus, workers):
    process(tmp_path, 2, "/job", {"job/memory.max": memory * GB})
    monkeypatch.setattr(local, "usable_memory", lambda: usable_memory(tmp_path))
    monkeypatch.setattr(local, "usable_cores", lambda: usable_cores(tmp_path))
    assert local.default_workers(gpus) == workers
