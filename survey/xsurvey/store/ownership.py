"""Tells the files that xsurvey wrote in a store from those that a user has added, which are never deleted."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.store.ledger import FINISH, FOLDER, Ledger
from xsurvey.store.zarr_store import is_own_array

CHUNK = re.compile(r"c(\.\d+)*")
DRAFT = re.compile(r".*\.[0-9a-f]{32}\.partial")
LITTER = re.compile(r"\.DS_Store|\._.*|\.nfs[0-9a-f]+|Thumbs\.db")  # left by file browsers and by NFS


class Contents:
    """`own` and `added` are the store's files apart from its ledger; a folder stands for all that is in it.

    `arrays` names any of its own that `add_variables` did not write.
    """

    def __init__(self, store: Path, arrays: Collection[str] = ()) -> None:
        self._arrays = {store / name for name in arrays}
        marks = Ledger(store).marks()
        self._marked = {(store / name).parent for mark in marks.values() for name in mark.files}
        self._is_all_marked = FINISH in marks
        entries = [entry for entry in self._sorted(store) if entry[0] != store / FOLDER]
        self.own = [path for path, is_own in entries if is_own]
        self.added = [path for path, is_own in entries if not is_own and not LITTER.fullmatch(path.name)]

    def check_nothing_added(self) -> None:
        if self.added:
            more = f" (nor are {len(self.added) - 1} more)" if len(self.added) > 1 else ""
            raise XsurveyError(
                f"{self.added[0]}: is not part of the store round it{more}, and would be lost with it; "
                "move it out, or choose another output"
            )

    def _sorted(self, folder: Path, is_array: bool = False) -> Iterator[tuple[Path, bool]]:
        for path in sorted(folder.iterdir()):
            if path.name == "zarr.json" or DRAFT.fullmatch(path.name) or (is_array and CHUNK.fullmatch(path.name)):
                yield path, True
            elif path.name == FOLDER or path.is_symlink() or not path.is_dir():
                yield path, False
            elif self._is_own_array(path):
                yield from self._sorted(path, is_array=True)
            elif any(map(self._is_own_array, path.glob("*/"))) or all(map(_is_draft, path.iterdir())):
                yield from self._sorted(path)
            else:
                yield path, False

    def _is_own_array(self, folder: Path) -> bool:
        if folder in self._arrays:
            return True
        try:
            metadata = json.loads((folder / "zarr.json").read_bytes())
        except (OSError, ValueError):  # damaged, or no array at all
            return folder in self._marked
        return is_own_array(folder.name, metadata) and (folder in self._marked or not self._is_all_marked)


def _is_draft(path: Path) -> bool:
    return bool(DRAFT.fullmatch(path.name))
