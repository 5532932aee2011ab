"""Real Dask workers on this machine. Those that stand in for GPUs are started as real ones are."""

import os
import subprocess
import sys
from contextlib import closing

import pytest

import chores
from chores import once_said
from command import threaded_client
from surveys import wait_until
from xsurvey import XsurveyError
from xsurvey.runtime import compiling, crew, gpus, local, silence
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job import Job, Stage
from xsurvey.runtime.runner import run_job, run_tasks


@pytest.fixture
def card(tmp_path, monkeypatch):
    """As on a machine with one GPU and the `cuda` extra."""
    (tmp_path / "site/jax_plugins").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setattr(local, "MIN_PATIENCE_SECONDS", 1.0)
    gpus.user_allows_gpus.cache_clear()
    yield
    gpus.user_allows_gpus.cache_clear()


@pytest.fixture
def started(monkeypatch):
    """The GPU, or None, of each worker that is started."""
    places, environment = [], crew.worker_environment
    monkeypatch.setattr(crew, "worker_environment", lambda gpu: places.append(gpu) or environment(gpu))
    return places


def devices(results):
    return {result["device"] for result in results}


@pytest.mark.parametrize("freezes", [False, True])
def test_a_worker_that_the_scheduler_drops_is_replaced(tmp_path, started, freezes):
    work = chores.tasks("be_dropped", [(tmp_path / "dropped", freezes)] * 2)
    assert len(run_tasks(work, Execution(1))) == 2
    assert len(started) == 2


def test_each_stage_runs_where_it_belongs(card, tmp_path, monkeypatch):
    monkeypatch.setenv("PJRT_NPROC", "1")
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=4")
    monkeypatch.setattr(local, "MIN_PATIENCE_SECONDS", 60.0)
    (tmp_path / "met").mkdir()
    found = {}

    def stages(workspace):
        workspace.begin({})
        found["fit"] = yield Stage("fit", chores.tasks("meet", [tmp_path] * 12, "any"))
        found["frames"] = yield Stage("frames", chores.tasks("gather", [(tmp_path / "met", 2)] * 20))
        found["train"] = yield Stage("train", chores.tasks("where", [0.05] * 8, "gpu"))
        return {}

    run_job(Job(tmp_path / "out.zarr", "maps", stages), Execution(2))
    assert [devices(results) for results in found.values()] == [{"cpu", "gpu"}, {"cpu"}, {"gpu"}]
    assert {result["PJRT_NPROC"] for result in found["frames"]} == {"1"}
    assert int(found["train"][0]["PJRT_NPROC"]) > 1
    assert found["train"][0]["XLA_FLAGS"].endswith("triton_gemm=false --xla_gpu_autotune_level=4")


@pytest.mark.parametrize(("device", "count"), [("any", 2), ("cpu", 12)])
def test_small_jobs_and_frames_start_no_gpu(card, started, device, count):
    assert len(run_tasks(chores.tasks("where", [0] * count, device), Execution(1))) == count
    assert started == [None]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("compiles for ever", "still compiling"),
        ("out of memory", "RESOURCE_EXHAUSTED"),
        ("no room for an argument", "RESOURCE_EXHAUSTED"),
    ],
)
def test_the_cpus_finish_what_a_gpu_does_not(card, tmp_path, monkeypatch, said, fault, cause):
    monkeypatch.setenv("GPU_FAULT", fault)
    monkeypatch.setattr(local, "MIN_PATIENCE_SECONDS", 3.0)
    assert devices(run_tasks(chores.tasks("meet", [tmp_path] * 8, "any"), Execution(1))) == {"cpu"}
    assert cause in said()


@pytest.mark.parametrize(("fault", "device"), [("never starts", "any"), ("no card", "gpu"), ("card in use", "gpu")])
def test_a_gpu_that_does_not_start_is_done_without(card, started, monkeypatch, fault, device):
    monkeypatch.setenv("GPU_FAULT", fault)
    assert devices(run_tasks(chores.tasks("where", [0] * 6, device), Execution(1))) == {"cpu"}
    assert started.count("99") == 1


def test_jax_platforms_is_respected(card, started, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert devices(run_tasks(chores.tasks("where", [0] * 6, "gpu"), Execution(1))) == {"cpu"}
    with pytest.raises(XsurveyError, match="JAX_PLATFORMS"):
        run_tasks(chores.tasks("where", [0]), Execution(cluster="local-gpu"))
    assert started == [None]


def test_a_driver_that_keeps_off_the_gpus_leaves_them_to_workers(card, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "")
    gpus.keep_off_gpus()
    assert os.environ["JAX_PLATFORMS"] == "cpu"
    assert devices(run_tasks(chores.tasks("where", [0], "gpu"), Execution())) == {"gpu"}


def test_xla_knows_a_gpu_workers_flags_and_its_threads_compile_in_turn():
    environment = gpus.worker_environment("99") | {"JAX_PLATFORMS": "cpu"}
    script = """
import threading, jax
from xsurvey.runtime import compiling
compiling.compile_one_at_a_time()
compiling.watch_compilations()
seen = []
jax.monitoring.register_scalar_listener(lambda event, *_, **__: seen.append(len(compiling._compiling)))
threads = [threading.Thread(target=jax.jit(lambda x, n=n: jax.numpy.sort(x**n)), args=[jax.numpy.ones(9)]) for n in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(max(seen), compiling.is_compiling())
"""  # noqa: E501
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout.split() == ["1", "False"], result.stderr


def test_a_long_compilation_says_so(tmp_path, monkeypatch, said):
    monkeypatch.setattr(silence, "FIRST_SECONDS", 0.3)
    with once_said(said, "1 of 1 workers: compiling", (tmp_path / "go").touch):
        run_tasks(chores.tasks("compile_until", [tmp_path / "go"] * 2), Execution(1))


def test_a_long_compilation_in_the_driver_says_so(tmp_path, monkeypatch, said):
    monkeypatch.setattr(silence, "FIRST_SECONDS", 0.3)
    monkeypatch.setattr(compiling, "_compiling", set())
    with once_said(said, ": compiling", (tmp_path / "go").touch):
        run_tasks(chores.tasks("compile_until", [tmp_path / "go"]), Execution())


def test_a_cluster_without_workers_says_so(monkeypatch, said):
    monkeypatch.setattr(silence, "FIRST_SECONDS", 0.3)
    with threaded_client(1) as client:
        client.cluster.scale(0)
        wait_until(lambda: not client.nthreads())
        with once_said(said, "has no workers", lambda: client.cluster.scale(1)):
            run_tasks(chores.tasks("where", [0]), Execution(client=client))


def test_the_same_reason_is_given_ever_more_rarely(monkeypatch, said):
    monkeypatch.setattr(silence, "FIRST_SECONDS", 0.02)
    asked = []
    with closing(silence.Silence(lambda: asked.append(1) or f"{len(asked)} jobs in the queue")):
        wait_until(lambda: len(said().splitlines()) >= 4)
    assert len(asked) > len(said().splitlines())
