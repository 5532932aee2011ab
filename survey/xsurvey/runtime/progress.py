"""How long jobs tell their caller where they are."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # items done, items in all


def silent(done: int, total: int) -> None:
    pass
