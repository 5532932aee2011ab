"""What makes two runs the same: their inputs' content, their settings and the code that does the work."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any


def run_digest(record: dict[str, Any]) -> str:
    """`record` holds a `release` and an `identity`. Any change to the code makes another run, since it may be a fix."""
    return hashlib.sha256(json.dumps(dict(_leaves(record)), sort_keys=True).encode()).hexdigest()[:16]


def difference(earlier: dict[str, Any] | None, record: dict[str, Any]) -> str:
    """Why a store is not this run's, and what to do."""
    remedy = "choose another output, or pass --overwrite"
    if earlier and earlier["release"] != record["release"]:
        return (
            f"was made by xsurvey {earlier['release']}, whose results may have faults that {record['release']} has "
            "put right; it still opens, but to make it again pass --overwrite, or choose another output"
        )
    changes = _changes(earlier["identity"], record["identity"]) if earlier else ""
    return f"already exists, from a different run ({changes or 'its record is damaged'}); {remedy}"


def _leaves(record: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted names and values, without paths: a moved file is still the same file."""
    if isinstance(record, dict):
        for key, value in record.items():
            if key != "path":
                yield from _leaves(value, f"{name}.{key}".lstrip("."))
    elif isinstance(record, list) and any(isinstance(item, dict) for item in record):
        for position, item in enumerate(record):
            yield from _leaves(item, f"{name}[{position}]")
    else:
        yield name, record


def _changes(before: Any, now: Any) -> str:
    old, new = dict(_leaves(before)), dict(_leaves(now))
    changes = [
        f"{name.removesuffix('.fingerprint')} has changed"
        if name.endswith("fingerprint")
        else f"{name.removeprefix('settings.')} was {old.get(name, 'not set')}, now {new.get(name, 'not set')}"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]
    return ", ".join(changes[:4]) + (f" and {len(changes) - 4} more" if len(changes) > 4 else "")
