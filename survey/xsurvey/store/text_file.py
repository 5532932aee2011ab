"""Small text files that people write: regions, templates and tables."""

from pathlib import Path

from xsurvey.errors import XsurveyError

MAX_FILE_BYTES = 16 * 1024**2


def read_text(path: Path) -> str:
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise XsurveyError(f"{path}: is not a text file of under {MAX_FILE_BYTES // 1024**2} MB; check the path")
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text or text.startswith("SIMPLE  ="):
        raise XsurveyError(f"{path}: is not UTF-8 text; save it as that")
    return text
