"""Takes a training to its end, and keeps a checkpoint from which the same run resumes."""

import json
import math
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors.numpy import load_file

from xsurvey.errors import XsurveyError
from xsurvey.runtime.progress import Progress
from xsurvey.store.code_digest import release
from xsurvey.store.output import check_replaceable, staged
from xsurvey.store.weights import is_weights, read_record, write_weights
from xsurvey_kernels.spectra.networks.training import Training

KIND = "checkpoint"
SAVE_SECONDS, REPORT_SECONDS = 10.0, 1.0

_is_checkpoint = partial(is_weights, kind=KIND)


class Checkpoint:
    """Lies beside `output` until that is written. `record` says what is trained, and how."""

    def __init__(self, output: Path, record: dict[str, Any], overwrite: bool) -> None:
        self.path, self.done = output.with_name(output.name + ".checkpoint"), 0
        self._run = json.loads(json.dumps({**record, "release": release()}))
        check_replaceable(self.path, True, _is_checkpoint)
        if self.path.exists():
            saved = read_record(self.path, KIND)
            changes = [name for name, value in self._run.items() if saved["run"].get(name) != value]
            if changes and not overwrite:
                raise XsurveyError(
                    f"{self.path}: is from an unfinished training that differs in {', '.join(changes)}; "
                    "repeat that command to resume it, or pass --overwrite"
                )
            self.done = 0 if changes else saved["done"]

    def complete(self, training: Training, steps: int, progress: Progress) -> None:
        if self.done:
            arrays = load_file(self.path)
            leaves = [jax.device_put(arrays[str(place)]) for place in range(len(arrays))]
            training.state = jax.tree.unflatten(jax.tree.structure(training.state), leaves)
        stride, saved = 1, time.monotonic()
        progress(self.done, steps)
        while self.done < steps:
            began, stop = time.monotonic(), min(self.done + stride, steps)
            if not math.isfinite(training.advance(self.done, stop)):
                self.remove()
                raise XsurveyError("training diverged; narrow the --range of norm or the --exposure")
            self.done, now = stop, time.monotonic()
            stride = 2 * stride if now - began < REPORT_SECONDS / 2 else stride
            if now - saved > SAVE_SECONDS:
                self._save(training)
                saved = now
            progress(self.done, steps)

    def _save(self, training: Training) -> None:
        arrays = {str(place): np.array(leaf, order="C") for place, leaf in enumerate(jax.tree.leaves(training.state))}
        with staged(self.path, True, _is_checkpoint) as path:
            write_weights(path, arrays, KIND, {"run": self._run, "done": self.done})

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
