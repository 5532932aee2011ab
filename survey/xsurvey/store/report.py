"""A picture, with the numbers behind it as JSON beside it."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xsurvey.errors import XsurveyError
from xsurvey.store.output import check_replaceable, staged

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class ReportFiles:
    picture: Path
    creator: str  # the command, by which its own outputs are known
    overwrite: bool

    @classmethod
    def checked(cls, output: str | PathLike[str], creator: str, overwrite: bool) -> "ReportFiles":
        files = cls(Path(output).expanduser(), creator, overwrite)
        if files.picture.suffix.lower() not in FORMATS:
            raise XsurveyError(f"{output}: is not a picture's name; end it in {', '.join(FORMATS)}")
        for path in (files.picture, files.picture.with_suffix(".json")):
            check_replaceable(path, overwrite, files._is_ours)
        return files

    def _is_ours(self, path: Path) -> bool:
        return path.is_file() and self.creator.encode() in path.read_bytes()

    def write(self, figure: "Figure", numbers: dict[str, Any]) -> None:
        with staged(self.picture, self.overwrite, self._is_ours) as path:
            figure.savefig(path, format=self.picture.suffix.lower()[1:], dpi=110, metadata={"Title": self.creator})
        with staged(self.picture.with_suffix(".json"), self.overwrite, self._is_ours) as path:
            path.write_text(json.dumps({"creator": self.creator, **numbers}))
