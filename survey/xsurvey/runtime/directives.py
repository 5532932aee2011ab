"""Reads the option lines of a job's header, so that a profile's own take the place of ours."""

import re
import shlex
from collections.abc import Iterable

SHORT = {
    "slurm": {
        "A": "account", "a": "array", "c": "cpus-per-task", "C": "constraint", "G": "gpus", "J": "job-name",
        "M": "clusters", "n": "ntasks", "o": "output", "p": "partition", "q": "qos", "Q": "quiet", "t": "time",
        "W": "wait",
    },
    "pbs": {},
}  # fmt: skip
# Options that ask for the same thing. The scheduler refuses two of a kind, or heeds only one.
KINDS = {
    "slurm": {
        **dict.fromkeys(("mem-per-cpu", "mem-per-gpu"), "mem"),
        **dict.fromkeys(("gpus-per-node", "gpus-per-socket", "gpus-per-task"), "gpus"),
        **dict.fromkeys(("ntasks-per-node", "ntasks-per-gpu"), "ntasks"),
        "cpus-per-gpu": "cpus-per-task",
    },
    "pbs": {**dict.fromkeys(("nodes", "ncpus", "ngpus", "mem"), "select"), "walltime": "time"},
}
# With these, submitting does not queue exactly one job and give its ID at once.
UNUSABLE = {"slurm": {"array", "quiet", "test-only", "wait", "wrap"}, "pbs": {"J", "I", "block", "z"}}


def bare(line: str) -> str:
    """Without the prefix, which is often pasted along with the option."""
    return re.sub(r"^\s*(#SBATCH|#PBS)\s", "", line).strip()


def options(system: str, lines: Iterable[str]) -> dict[str, str]:
    """The value of each option, by its long name. Each of PBS's resources and attributes counts as an option."""
    found: dict[str, str] = {}
    for line in lines:
        words = shlex.split(bare(line), comments=True)
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if word.startswith("--"):
                name, _, value = word[2:].partition("=")
            elif word.startswith("-"):
                name, value = SHORT[system].get(word[1:2], word[1:2]), word[2:]
            else:
                continue
            value = value or ("" if following.startswith("-") else following)
            if system == "pbs" and name in ("l", "W"):
                found.update(item.partition("=")[::2] for item in value.split(","))
            else:
                found[name] = value
    return found


def kinds(system: str, lines: Iterable[str]) -> dict[str, str]:
    """The value given for each kind of request."""
    found = {KINDS[system].get(name, name): value for name, value in options(system, lines).items()}
    if re.search(r"(^|,)(gres[:/])?gpu\b", found.get("gres", "")):
        found["gpus"] = found["gres"]
    return found


def check(system: str, lines: Iterable[str]) -> None:
    for line in lines:
        try:
            given = options(system, [line])
        except ValueError as error:
            raise ValueError(f"directive {line}: {error}") from None
        if bare(line) and not bare(line).startswith("-"):
            raise ValueError(f"directive {line}: should start with a dash; shell lines belong in prologue")
        if given.keys() & UNUSABLE[system]:
            raise ValueError(f"directive {line}: xsurvey must queue single jobs and follow them; leave it out")


def time_limit(system: str, lines: Iterable[str]) -> int | None:
    """In seconds, if the lines set one."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", kinds(system, lines).get("time", ""))
    if not match:
        return None
    days, parts = match[1], [int(part) for part in match[2].split(":")]
    units: tuple[int, ...] = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    if system == "pbs":
        units = (3600, 60, 1)[-len(parts) :]  # a lone number is seconds there, and minutes in Slurm
    return int(days or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False)) or None
