"""Runs the manual's examples, on stand-ins for the files that they name."""

import re
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import observed
import toy
import xsurvey
from xsurvey.cli.main import app
from xsurvey.spectra.instrument.synthetic import gaussian_response, write_response

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These take minutes or a queue, so only their options are checked here; other tests run them smaller.
SLOW = re.compile(r"\b(train|sweep|particles|evaluate|submit|run)\b|--network")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder, edges = tmp_path_factory.mktemp("files"), np.linspace(1.5, 10.5, toy.CHANNELS + 1)
    flat = np.ones(toy.CHANNELS)
    write_response(folder / "sxs.rmf", gaussian_response(edges, 0.015 * flat, flat, "TOY"))
    toy.write_arf(folder / "sxs.arf", 200 * flat, edges)
    for kind in ("rmf", "arf"):
        shutil.copy(folder / f"sxs.{kind}", folder / f"rsl.{kind}")
    response = {"rmf": folder / "sxs.rmf", "arf": folder / "sxs.arf"}
    xsurvey.simulate_spectra(folder / "perseus.pha", nh=0.138, exposure=1e5, **response)
    events = observed.resolve_events(np.full((6, 6), 400), np.random.default_rng(0))
    observed.write_resolve(folder / "resolve_cl.evt", events)
    (folder / "mine.xcm").write_text("model TBabs*apec\n0.1 -1\n4 0.01\n0.5 0.01\n0.02 0.01\n0.1 0.01\n")
    (folder / "nxb.mo").write_text("model 2:nxb powerlaw\n0.2 -1\n1e-3 0.01\n")
    xsurvey.simulate_frames(folder / "raw.fits", 2000)
    return folder


def commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        for command in line.split(" && "):
            if (words := shlex.split(command, comments=True))[:1] == ["xsurvey"]:
                yield words[1:]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("^xsurvey |```python", page.read_text(), re.M)],
    ids=lambda page: page.name,
)
def test_examples(page, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    if "-o raw.fits" in page.read_text():
        Path("raw.fits").unlink()
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.S):
        if language == "python":
            exec(block, {})
            plt.close("all")
        for words in commands(block):
            words = [str(match) for word in words for match in (sorted(Path().glob(word)) if "*." in word else [word])]
            if SLOW.search(" ".join(words)):
                assert app([*words, "--help"], standalone_mode=False) == 0
            else:
                assert not app(words, standalone_mode=False)
                assert "-o" not in words or Path(words[words.index("-o") + 1]).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in headings], target
