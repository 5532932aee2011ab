"""Models as users save them from XSPEC. Both sides of saved_models.py read this.

A parameter is a frozen value, a tie, or (the file's value, and the range from which its truth is drawn). Any other
is frozen at XSPEC's default. Norms are drawn in their logarithm, as shares of the first.
"""

from typing import NamedTuple

Z0 = 0.0173
METAL = (0.7, 0.4, 1.1)


class Case(NamedTuple):
    expression: str  # with {} for each component
    components: list[tuple[str, dict]]
    instrument: str = "hitomi"
    exposure: float = 3e5
    removes_w: bool = False


def elements(**changes):
    free = dict.fromkeys(("Si", "S", "Ar", "Ca", "Cr", "Mn", "Fe", "Ni"), METAL)
    return {"kT": (4, 2.5, 7), **free, "Redshift": (Z0, 0.01, 0.03), "Velocity": (160, 100, 300), **changes}


CASES = {
    "elements": Case(
        "{}*({} + {} + {})",
        [
            ("TBabs", {"nH": 0.138}),
            ("bvvapec", elements(norm=(0.2, 0.3, 1))),
            ("zgauss", {"LineE": 6.4, "Sigma": 0.005, "Redshift": "p33", "norm": (2e-5, 5e-5, 2e-4)}),
            ("zpowerlw", {"PhoIndex": 1.9, "Redshift": Z0, "norm": (3e-3, 0.02, 0.05)}),
        ],
        removes_w=True,
    ),
    "two-plasmas": Case(
        "{}*({} + {})",
        [
            ("TBabs", {"nH": 0.138}),
            ("bapec", {"kT": (6, 5.5, 8), "Abundanc": METAL, "Redshift": (Z0, 0, 0.1), "Velocity": (160, 200, 400),
                       "norm": (0.2, 0.3, 1)}),
            ("bapec", {"kT": (2, 1.2, 2), "Abundanc": METAL, "Redshift": "p4", "Velocity": (160, 100, 200),
                       "norm": (0.1, 0.7, 1.5)}),
        ],
    ),
    "distribution": Case(
        "{}*{}",
        [
            ("phabs", {"nH": 0.138}),
            ("bgadem", {"Tmean": (4, 3, 6), "Tsigma": (1, 1.5, 2.5), "abundanc": METAL, "Redshift": (Z0, 0, 0.1),
                        "Velocity": (160, 100, 300), "norm": (0.2, 0.3, 1)}),
        ],
    ),
    "no-plasma": Case(
        "{}*({} + {} + {} + {})",
        [
            ("TBabs", {"nH": 0.5}),
            ("powerlaw", {"PhoIndex": (2, 1.5, 2.2), "norm": (0.05, 0.03, 0.1)}),
            ("diskbb", {"Tin": (1, 0.6, 0.9), "norm": (50, 3000, 10000)}),
            ("gaussian", {"LineE": (6.4, 5.8, 6.5), "Sigma": (0.01, 0.004, 0.05), "norm": (1e-4, 1e-3, 3e-3)}),
            ("gaussian", {"LineE": "p6*1.1025", "Sigma": "p7", "norm": "0.12*p8"}),
        ],
        exposure=1e5,
    ),
    "table": Case(
        "{}*({} + {})",
        [
            ("TBabs", {"nH": (1, 0.5, 2)}),
            ("atable", {"tau": 3.5, "beta": 0.3, "T": (0.5, 0.35, 0.65), "norm": (1e-3, 1e-3, 3e-3)}),
            ("powerlaw", {"PhoIndex": 1.2, "norm": (1e-3, 3, 10)}),
        ],
        instrument="asca",
        exposure=1e5,
    ),
    # Its tau trades off against T along a bumpy valley, so that many spectra have several minima.
    "degenerate-table": Case(
        "{}*({} + {})",
        [
            ("TBabs", {"nH": (1, 0.5, 2)}),
            ("atable", {"tau": (2, 2, 8), "beta": 0.3, "T": (0.5, 0.35, 0.65), "norm": (1e-3, 1e-3, 3e-3)}),
            ("powerlaw", {"PhoIndex": 1.2, "norm": (1e-3, 3, 10)}),
        ],
        instrument="asca",
        exposure=1e5,
    ),
    # Fitted to the real spectrum: w is removed, and a Gaussian takes its place.
    "perseus": Case(
        "{}*({} + {} + {} + {})",
        [
            ("TBabs", {"nH": 0.138}),
            ("bvvapec", elements(norm=(0.2, 0.2, 0.2))),
            ("zgauss", {"LineE": 6.7004, "Sigma": (0.004, 0, 0), "Redshift": "p33", "norm": (2e-4, 1, 1)}),
            ("zgauss", {"LineE": 6.4, "Sigma": 0.005, "Redshift": Z0, "norm": (5e-6, 1, 1)}),
            ("zpowerlw", {"PhoIndex": 1.9, "Redshift": Z0, "norm": (3e-3, 1, 1)}),
        ],
        removes_w=True,
    ),
}  # fmt: skip
