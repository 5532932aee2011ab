"""Reads the files that XSPEC's `save model` and `save all` write. They are Tcl, but are parsed and never run."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.spectra.atomic.transitions import Transition
from xsurvey.spectra.models.definition import Definition, Setting
from xsurvey.store.fitsfile import is_fits
from xsurvey.store.provenance import InputFile
from xsurvey.store.text_file import read_text

# These concern the data that the model was settled on, or XSPEC's own minimiser and plots.
IDLE_COMMANDS = {
    "statistic", "method", "cosmo", "weight", "query", "chatter", "parallel", "energies", "dummyrsp",
    "data", "response", "arf", "backgrnd", "corfile", "cornorm", "notice", "setplot", "cpd", "plot", "show", "fit",
    "renorm", "/*",
}  # fmt: skip
UNUSED_COMMANDS = {"ignore": "--band and --ignore", "systematic": "--systematic"}
IDLE_SETTINGS = re.compile(r"DELTA|LINECRITLEVEL|(NEI|SPEX)\w*|APECMULTITHREAD|USECHAINRULE")
USUAL_SETTINGS = {
    "APECVELOCITY": r"0\.?0*", "APEC_TRACE_ABUND": r"1\.?0*", "APECNOLINES": "no", "APECBROADPSEUDO": "no",
    "APECEEBREMSS": "no", "APECUSENEI": "no", "APECLOGINTERP": "no",
}  # fmt: skip
GAIN = ("gain_slope", "gain_offset")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_MODEL = re.compile(r"(?:(\d+):(\w+)\s+)?(.+)")


def read_xcm(path: Path, is_background: bool = False) -> Definition:
    """Of several models, a background's is that of a further source, and the sky's that of the first."""
    reader = _Reader(InputFile.at(path).path)
    if path.is_file() and is_fits(path):
        remedy = "give a spectrum as --background" if is_background else "give a table model as atable{FILE}"
        raise XsurveyError(f"{path}: is a FITS file, not a model saved by XSPEC; {remedy}")
    for number, line in enumerate(read_text(path).splitlines(), 1):
        try:
            if line := line.partition("#")[0].strip():
                reader.read(line)
        except (ValueError, XsurveyError) as error:
            raise XsurveyError(f"{path}, line {number}: {error}") from None
    if not (models := reader.models):
        raise XsurveyError(f"{path}: holds no `model` command; write it with XSPEC's `save model`")
    wanted = [name for name in models if (reader.sources[name] > 1) == is_background or len(models) == 1]
    if len(wanted) != 1:
        raise XsurveyError(f"{path}: holds the models {', '.join(name or 'unnamed' for name in models)}; keep one")
    expression, settings = models[wanted[0]]
    gain = {} if is_background else reader.gain
    others = [name for name in models if name != wanted[0]]
    return replace(reader.common, expression=expression, settings=settings | gain, other_models=others)


class _Reader:
    def __init__(self, path: Path) -> None:
        self.common = Definition("", file=path, folders=[path.parent, Path()])
        self.models: dict[str, tuple[str, dict[str, Setting]]] = {}
        self.sources: dict[str, int] = {}
        self.gain: dict[str, Setting] = {}
        self._model = ""
        self._listing: tuple[dict[str, Setting], Iterator[str]] | None = None  # where lines of parameters go

    def read(self, line: str) -> None:
        if re.match(r"[-+.\d=]", line):
            settings, keys = self._listing or ({}, iter(()))
            if (key := next(keys, None)) is None:
                raise ValueError(f"{line[:40]!r} is a parameter of no model; save the file again")
            settings[key] = self._setting(line, self._model)
            return
        command, rest = [*line.split(maxsplit=1), ""][:2]
        self._listing = None
        if (command := command.lower()) in ("model", "mo"):
            self._start_model(rest)
        elif command in ("newpar", "freeze", "thaw"):
            self._change(command, rest)
        elif command in ("gain", "rmodel"):
            self._read_gain(rest.split())
        elif command == "xset":
            self._read_xset(*[*rest.split(maxsplit=1), "", ""][:2])
        elif command in ("abund", "xsect"):
            if len(rest.split()) != 1:
                raise ValueError(f"`{line[:40]}` names no built-in table; choose one of those")
            setattr(self.common, command, rest.lower())
        elif command in UNUSED_COMMANDS:
            if not re.fullmatch(r"bad|0\.?0*", rest.lower()):
                self.common.unused[command] = UNUSED_COMMANDS[command]
        elif command == "cd":
            self.common.folders.insert(0, self.common.folders[0] / rest)
        elif command not in IDLE_COMMANDS and (command, rest.lower()) != ("bayes", "off"):
            raise ValueError(f"xsurvey has nothing like `{line[:40]}`; take it out if the model does without it")

    def _start_model(self, text: str) -> None:
        if not (parts := _MODEL.fullmatch(text)):
            raise ValueError("`model` has no expression; save the file again")
        self._model, settings = parts[2] or "", dict[str, Setting]()
        self.models[self._model], self.sources[self._model] = (parts[3], settings), int(parts[1] or 1)
        self._listing = settings, (f"p{number}" for number in range(1, 10**6))

    def _setting(self, text: str, model: str) -> Setting:
        """A value, a step, and the hard and soft minimum and the soft and hard maximum; or a tie."""
        if text.startswith("="):
            formula = re.sub(rf"\b{model}:p?(?=\d)", "p", text[1:].strip()) if model else text[1:].strip()
            if ":" in formula:
                raise ValueError(f"{text!r} ties two models together, which cannot be done here; freeze it")
            if not re.search(r"\b[pP]\d", formula):  # XSPEC then takes whole numbers for parameters
                formula = re.sub(r"(?<![\w.])(?<![eE][-+])\d+(?![\w.])", r"p\g<0>", formula)
            return Setting(tie=formula)
        words = text.replace(",", " ").split()
        if len(words) not in (1, 2, 6) or not all(re.fullmatch(_NUMBER, word) for word in words):
            raise ValueError(f"{text[:80]!r} is not a value, a step and four limits; save the file again")
        value, *rest = map(float, words)
        return Setting(value, rest[0] <= 0 if rest else None, (rest[1], rest[4]) if len(rest) > 1 else None)

    def _change(self, command: str, text: str) -> None:
        parts = re.fullmatch(r"(?:(\w+):)?(\d+)(?:-(\d+))?\s*(.*)", text)
        if not parts or (model := parts[1] or "") not in self.models:
            raise ValueError(f"`{command} {text[:40]}` names no parameter of a model above; save the file again")
        settings = self.models[model][1]
        for key in (f"p{number}" for number in range(int(parts[2]), min(int(parts[3] or parts[2]), 10**4) + 1)):
            new = self._setting(parts[4], model) if command == "newpar" else Setting(is_frozen=command == "freeze")
            if key not in settings:
                raise ValueError(f"the model has no parameter {key[1:]}; save the file again")
            said = {name: each for name, each in new._asdict().items() if each is not None}
            settings[key] = settings[key]._replace(**({"tie": None} if command == "newpar" else {}) | said)
        if command != "newpar" and (more := parts[4].strip(", ")):
            self._change(command, more)

    def _read_gain(self, words: list[str]) -> None:
        if not words or words[0] not in ("1", "1:1"):
            raise ValueError("only the gain of the first spectrum's own response can be used; take this out")
        if words[1:] == ["gain"]:
            self._listing = self.gain, iter(GAIN)
        elif len(words) == 3:
            self.gain |= {name: Setting(float(word), True) for name, word in zip(GAIN, words[1:], strict=True)}
        else:
            raise ValueError("give a gain as `gain 1 SLOPE OFFSET`, or as `rmodel 1:1 gain` and two parameters")

    def _read_xset(self, name: str, value: str) -> None:
        name, value = name.upper(), value.strip('"{} ')
        if name == "APECROOT":
            self.common.apec_root = value
        elif name == "APECTHERMAL":
            self.common.is_thermal = value.lower() in ("yes", "on", "true")
        elif name == "APECREMOVELINES":
            self.common.removed_lines = Transition.listed(value)
        elif not IDLE_SETTINGS.fullmatch(name) and not re.fullmatch(USUAL_SETTINGS.get(name, "(?!)"), value.lower()):
            raise ValueError(f"xsurvey has nothing like `xset {name} {value[:40]}`; take it out to do without it")
