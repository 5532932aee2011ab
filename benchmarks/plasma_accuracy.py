"""Each form of apec and gadem against XSPEC's, folded: the worst sum of |difference| over the sum of counts.

python benchmarks/plasma_accuracy.py PEER_PYTHON FOLDER [DRAWS]
"""

import itertools
import os
import sys
from pathlib import Path

import numpy as np
import peer
from common import start_peer, wait

import xsurvey
from xsurvey.spectra.band import Band
from xsurvey.spectra.instrument.channels import read_channels
from xsurvey.spectra.ogip.response import ResponseFiles


def error(file, setup):
    chosen = read_channels(ResponseFiles.at(setup["rmf"], setup["arf"])).in_band(Band.checked(setup["band"]))
    ours = xsurvey.expected_counts({}, model=file, rmf=setup["rmf"], arf=setup["arf"], exposure=1)[chosen]
    theirs = np.load(f"{file}.npy")[chosen]
    return np.abs(ours - theirs).sum() / theirs.sum()


if __name__ == "__main__":
    python, folder, draws = [*sys.argv[1:], "3"][:3]
    Path(folder).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    for instrument in ("hitomi", "asca"):
        wait(start_peer(python, "saved_model_peer", "plasmas", instrument, int(draws)))
        for form, files in itertools.groupby(sorted(Path().glob(f"{instrument}-*.xcm")), lambda file: file.stem[:-2]):
            print(f"{form:24}{max(error(file, peer.INSTRUMENTS[instrument]) for file in files):.3%}", flush=True)
