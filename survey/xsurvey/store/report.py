"""A picture, with the numbers behind it as JSON beside it."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xsurvey.store.output import PICTURES, check_replaceable, made_by, staged, suffix_of, write_picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class ReportFiles:
    picture: Path
    creator: str  # the command, by which its own outputs are known
    overwrite: bool

    @classmethod
    def checked(cls, output: str | PathLike[str], creator: str, overwrite: bool) -> "ReportFiles":
        files = cls(Path(output).expanduser(), creator, overwrite)
        suffix_of(output, PICTURES)
        for path in (files.picture, files.picture.with_suffix(".json")):
            check_replaceable(path, overwrite, made_by(creator))
        return files

    def write(self, figure: "Figure", numbers: dict[str, Any]) -> None:
        write_picture(figure, self.picture, self.creator, self.overwrite, dpi=110)
        with staged(self.picture.with_suffix(".json"), self.overwrite, made_by(self.creator)) as path:
            path.write_text(json.dumps({"creator": self.creator, **numbers}))
