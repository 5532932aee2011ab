"""A store's model as its provenance shows it. Ranges and frozen values are among the settings."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.spectra.atomic.transitions import Transition
from xsurvey.spectra.models.choices import Choices
from xsurvey.spectra.models.component import Binding
from xsurvey.spectra.models.expression import parse, with_lines


def model_rows(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The expressions and the ties in a `ModelSpec.record`, as names and texts."""
    yield "expression", record["expression"]
    if record["background"]:
        yield "background", record["background"]
    formulas = {name: Binding(name, *rest).formula for name, rest in record["bindings"].items()}
    for name, formula in (_equalities(record) | record["aliases"] | formulas).items():
        if formula:
            yield f"tie.{name}", f"{name} = {formula}"


def _equalities(record: dict[str, Any]) -> dict[str, str]:
    """Parameters that share another's binding, but for elements that follow their plasma's abundance."""
    try:
        lines = tuple(map(Transition.named, record["lines"]))
        expression = with_lines(parse(record["expression"]), lines, record["is_thermal"])
        background = record["background"] and parse(record["background"], first_number=len(expression.terms))
    except XsurveyError:  # a user's component is not defined, or a table has gone, and only those name the parameters
        return {}
    equalities, uses = {}, Counter(link for links in record["links"] for link in links)
    for number, choices in Choices(expression, background, has_template=False, renamed={}).by_term.items():
        links = dict(zip(choices, record["links"][number], strict=False))
        for name, link in links.items():
            own = choices[name]
            if uses[link] > 1 and link != own.name and link != links.get(own.parameter.follows or ""):
                equalities[own.name] = link
    return equalities
