"""`xsurvey init`, `run`, `submit` and `status`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from typer import Argument, Exit, Option

from xsurvey.cli import options as shared
from xsurvey.cli.display import progress_bars
from xsurvey.errors import XsurveyError
from xsurvey.options import Where

if TYPE_CHECKING:
    from xsurvey.runtime.runner import Outcome

RunFile = Annotated[Path, Argument(help="A run file, as `xsurvey init` writes.")]
SHOWN = 10


def init(
    path: Annotated[Path | None, Argument(help="Default: survey.toml, or cluster.toml.")] = None,
    cluster: Annotated[
        str | None, Option(metavar="PROFILE", help="Write a copy of this cluster profile instead.")
    ] = None,
) -> None:
    """Write a commented run file to start from."""
    from xsurvey.runfile import TEMPLATE
    from xsurvey.runtime.profiles import find_profile
    from xsurvey.store.output import staged

    text = (find_profile(cluster) if cluster else TEMPLATE).read_text()
    path = path or Path("cluster.toml" if cluster else "survey.toml")
    if path.exists():
        raise XsurveyError(f"{path}: already exists; give another name")
    with staged(path, overwrite=False, is_ours=lambda path: False) as draft:
        draft.write_text(text)
    print(f"Wrote {path}")


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, XsurveyError | OSError) else f"{type(error).__name__}: {error}"


def _warn(name: str, outcome: "Outcome | None") -> None:
    if isinstance(outcome, Exception):
        print(f"{name}: {_cause(outcome)}", *getattr(outcome, "__notes__", ()), sep="\n", file=sys.stderr, flush=True)


def run(
    run_file: RunFile,
    overwrite: shared.Overwrite = False,
    **where: Unpack[Where],
) -> None:
    """Run every observation of a run file. The same command resumes an interrupted run."""
    from xsurvey.cli import frames, spectra
    from xsurvey.runfile import PIPELINES
    from xsurvey.runtime.gpus import keep_off_gpus
    from xsurvey.survey import run_survey

    keep_off_gpus()
    with progress_bars() as bar:
        outcomes = run_survey(run_file, overwrite=overwrite, progress=bar, ended=_warn, **where)
    failed = 0
    for name, outcome in outcomes.items():
        observation, _, pipeline = name.partition("/")
        store = Path(observation, PIPELINES[pipeline][1])
        if isinstance(outcome, Exception):
            failed += 1
            print(f"{store}: FAILED: {_cause(outcome)}")
        else:
            {"spectra": spectra.show_summary, "frames": frames.show_events_summary}[pipeline](store, outcome)
    print(f"{len(outcomes) - failed} of {len(outcomes)} stores finished")
    raise Exit(1 if failed else 0)


def submit(
    run_file: RunFile,
    cluster: Annotated[str, Option(metavar="PROFILE", help="A Slurm or PBS profile: its name, or its file.")],
    workers: Annotated[
        int | None, Option(metavar="N", help="The most workers at once. Default: the profile's.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the inputs and print the job script; queue nothing.")
    ] = False,
    overwrite: shared.Overwrite = False,
) -> None:
    """Queue a run as a batch job, which starts its own workers, so that you can log out."""
    from xsurvey import survey

    script = survey.driver_script(run_file, cluster, workers, overwrite)
    if not dry_run:
        survey.refuse_if_submitted(run_file, cluster)
    problems = survey.check_survey(run_file, overwrite)
    for name, problem in problems.items():
        _warn(name, problem)
    if dry_run:
        print(script, end="")
    elif not all(problems.values()):
        job = survey.queue_driver(run_file, cluster, script)
        print(f"Submitted {job}; its log will be {survey.logs_of(run_file) / f'driver-{job.number}.log'}")
    raise Exit(1 if any(problems.values()) else 0)


def status(
    store: Annotated[Path, Argument(help="A store of maps or events.")],
    verify: Annotated[
        bool, Option("--verify", help="Read everything; exit 1 unless it is finished and whole.")
    ] = False,
) -> None:
    """Show how far a store has got, and what went wrong."""
    from xsurvey.store.health import store_status
    from xsurvey.store.workspace import is_run_store, successor

    health = store_status(store := store.absolute(), verify)
    print(
        f"{store}: {health.kind}, {health.state}"
        + ", and every checksum holds" * (verify and health.state == "finished")
    )
    for stage, (done, planned) in health.stages.items():
        print(f"  {stage}: {done:,} of {planned:,} tasks done")
    faults = [f"{key} failed: {cause}" for key, cause in health.failures.items()] + [
        f"damaged: {name}" for name in health.damaged
    ]
    for fault in faults[:SHOWN] + [f"and {len(faults) - SHOWN:,} more"] * (len(faults) > SHOWN):
        print(f"  {fault}")
    if is_run_store(successor(store)):
        print(f"  an unfinished --overwrite is in {successor(store)}")
    if health.state not in ("finished", "running"):
        print("Run the same command again to do just what is missing.")
    raise Exit(1 if verify and health.state != "finished" else 0)
