"""What the commands that predict targets share."""

from collections.abc import Iterable
from typing import Annotated, Literal

import typer

from scrapeplan.cli import options
from scrapeplan.cli.options import OUTPUT
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline import planning
from scrapeplan.pipeline.analysis import Analysis, analyse
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.sources import progress

Current = Annotated[
    bool, typer.Option("--current", help="Leave the plan out: only the monitors that exist count.")
]
TextOrJson = Annotated[Literal["text", "json"], OUTPUT]


def analysed(inputs: Inputs, current: bool) -> Analysis:
    """Predicts targets and runs the checks, with the plan applied unless `current` is set."""
    with progress.step("Predicting targets"):
        return analyse(inputs, None if current else planning.make_plan(inputs))


def gaps_in(analysis: Analysis, namespace: str | None) -> list[tuple[Ref, str]]:
    """Returns each object whose targets cannot be predicted, with the reason."""
    gaps = analysis.prediction.unpredicted
    return [(about, why) for about, why in gaps if namespace in (None, about.namespace)]


def say_all(lines: Iterable[str]) -> None:
    """Prints each line to stderr."""
    for line in lines:
        options.say(line)
