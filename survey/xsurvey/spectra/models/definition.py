"""A model as a user gives it, in a file, as objects or as an expression, before the options apply."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from xsurvey.options import Span
from xsurvey.spectra.atomic.transitions import Transition


class Setting(NamedTuple):
    """What is said of one parameter; None where nothing is."""

    value: float | None = None
    is_frozen: bool | None = None
    span: Span | None = None
    tie: str | None = None  # a formula of other parameters


@dataclass
class Definition:
    expression: str
    # By any name that `Choices.find` knows. A file's are by XSPEC's number, and leave no parameter out.
    settings: dict[str, Setting] = field(default_factory=dict)
    file: Path | None = None
    folders: list[Path] = field(default_factory=lambda: [Path()])  # in which its tables are looked for
    abund: str | None = None
    xsect: str = "vern"
    apec_root: str | None = None
    is_thermal: bool = False
    removed_lines: list[Transition] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)  # commands, each with the options that stand for it
    other_models: list[str] = field(default_factory=list)  # that the file holds too
