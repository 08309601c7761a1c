"""What was released keeps working. released.json starts from the commit a879e34."""

from typing import Annotated, Literal

import pydantic
import typer

from tests.builders import rows
from tests.compatibility import surface


def test_nothing_released_is_removed_or_changed():
    assert surface.breaks(surface.released(), surface.today()) == []


def function(source):
    return dict(surface.python("f", eval(f"lambda {source}: None")))


@rows(
    "now, expected",
    same=("a, b=1, *, c=2", []),
    optional_added=("a, b=1, d=0, *, c=2, e=3", []),
    made_optional=("a=0, b=1, *, c=2", []),
    keyword_made_positional=("a, b=1, c=2", []),
    removed=("a, b=1", ["c is gone"]),
    required_added=("a, b=1, *, c=2, d", ["d is new and required"]),
    other_default=("a, b=1, *, c=3", ['c had the default "2", and has "3"']),
    moved=("a, d=0, b=1, *, c=2", ["b had the position 1, and has 2"]),
    made_keyword_only=("a, *, b=1, c=2", ["b had the position 1, and has null"]),
    made_positional_only=("a, /, b=1, *, c=2", ["a lost use by keyword"]),
)
def test_changes_to_a_signature(now, expected):
    found = surface.breaks(function("a, b=1, *, c=2"), function(now))
    assert found == [f"python f() > {each}" for each in expected]


def command(kind=Literal["text", "json"], names=("--output", "-o"), default="text"):
    def show(output: Annotated[kind, typer.Option(*names)] = default):
        pass

    application = typer.Typer(add_completion=False)
    application.callback()(lambda: None)
    application.command()(show)
    return dict(surface.commands(application))


@rows(
    "change, expected",
    choice_added=({"kind": Literal["text", "json", "wide"]}, []),
    any_text=({"kind": str}, []),
    second_name=({"names": ("--format", "--output", "-o")}, []),
    renamed=({"names": ("--format", "-o")}, ["is gone"]),
    short_form_removed=({"names": ("--output",)}, ["lost -o"]),
    choice_removed=({"kind": Literal["text", "wide"]}, ["lost the choice json"]),
    other_default=({"default": "json"}, ['had the default "text", and has "json"']),
)
def test_changes_to_a_flag(change, expected):
    found = surface.breaks(command(), command(**change))
    assert found == [f"command show > --output {each}" for each in expected]


def settings(**fields):
    inner = pydantic.create_model("Guard", **fields)
    return dict(surface.fields("s", pydantic.create_model("Settings", guard=(inner | None, None))))


def count(kind=int, default=5, **bounds):
    return kind, pydantic.Field(default, **({"le": 100} | bounds))


@rows(
    "fields, expected",
    optional_added=({"count": count(), "more": (int, 0)}, []),
    looser=({"count": count(le=200)}, []),
    removed=({}, ["count is gone"]),
    required_added=({"count": count(), "more": (int, ...)}, ["more is new and required"]),
    made_required=(
        {"count": count(default=...)},
        ["count had the default 5, and has null", "count is now required"],
    ),
    other_type=({"count": (str, 5)}, ["count lost integer"]),
    made_a_choice=({"count": (Literal[5, 6], 5)}, ["count is now limited to some choices"]),
    stricter=({"count": count(le=50)}, ["count has a stricter maximum"]),
    new_bound=({"count": count(ge=1)}, ["count has a stricter minimum"]),
)
def test_changes_to_a_nested_setting(fields, expected):
    found = surface.breaks(settings(count=count()), settings(**fields))
    assert found == [f"s > guard > {each}" for each in expected]
