import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import toy
from command import COMMAND, refusal, succeeds, xsurvey
from xsurvey import XsurveyError, simulate_spectra
from xsurvey.runfile import read_run_file
from xsurvey.runtime.partitions import grown, tiles, whole

GOOD = '[[observation]]\nname = "a"\n[observation.spectra]\ninputs = "a.pha"\nnh = 0.1\n'


def test_the_template_runs_and_a_broken_observation_spares_the_rest(toy_rmf, tmp_path):
    succeeds("init", cwd=tmp_path)
    assert "already exists" in refusal("init", cwd=tmp_path)
    for seed in range(2):
        simulate_spectra(tmp_path / f"first/{seed}.pha", rmf=toy_rmf, nh=toy.NH, exposure=1e5, seed=seed)
    run_file = tmp_path / "survey.toml"
    run_file.write_bytes(
        ("\ufeff" + run_file.read_text().replace("nh =", "NH =") + GOOD).replace("\n", "\r\n").encode()
    )
    result = xsurvey("run", run_file, cwd="/")
    assert result.returncode == 1
    assert "a.pha: no such file" in result.stderr.splitlines()[0]
    assert "of 2 fits" in result.stdout
    assert [path.name for path in tmp_path.glob("results/*/*")] == ["maps.zarr"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GOOD + "bnad = [1, 2]", r"observation\[1\].spectra.bnad: unknown key \(did you mean band"),
        (GOOD + 'band = [1, "high"]', r"observation\[1\].spectra.band\[2\]: should be a valid number.*'high'"),
        (GOOD + "abund = 'solar'", r"observation\[1\].spectra: .*solar"),
        (GOOD + "[frames]\nmax_loss = 'low'", "frames.max_loss: should be"),
        (GOOD.replace("nh = 0.1", ""), r"observation\[1\].spectra: --nh: is required"),
        (GOOD.replace('"a.pha"', "3"), r"observation\[1\].spectra.inputs: should be"),
        (GOOD + GOOD, r"observation\[2\].name: 'a' is used twice"),
        (GOOD.replace('"a"', '"../a"'), "cannot name a folder"),
        (GOOD + "nh = 3", "line 6"),
        ('[[observation]]\nname = "a"', "has no work"),
        ("", "observation: is required"),
    ],
)
def test_mistakes_are_named_with_their_place(tmp_path, text, cause):
    (tmp_path / "survey.toml").write_text(text + "\n")
    with pytest.raises(XsurveyError, match=f"survey.toml: .*{cause}"):
        read_run_file(tmp_path / "survey.toml")


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 9)), min_size=1, max_size=2), st.integers(1, 300))
def test_partitions_cover_everything_once(axes, size):
    shape, base = zip(*axes, strict=True)
    covered = np.zeros(shape, int)
    for box in tiles(whole(shape), chunk := grown(base, shape, size)):
        covered[box] += 1
    assert (covered == 1).all()
    assert np.prod(chunk) >= min(size, covered.size)


def test_init_with_no_room_leaves_nothing(tmp_path):
    limited = ["sh", "-c", 'ulimit -f 1 && exec "$@"', "sh", *COMMAND, "init"]
    result = subprocess.run(limited, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n"), list(tmp_path.iterdir())) == (1, 1, [])
