"""The shortcuts agree with the plain way, order never matters, and bad input never crashes."""

import copy
import random
from functools import reduce
from operator import getitem
from typing import NamedTuple

import pytest
import re2
from hypothesis import example, given
from hypothesis import strategies as st

from scrapeplan.errors import InputError
from scrapeplan.inventory.resources import Origin
from scrapeplan.parsing import regexes
from scrapeplan.sources import manifests
from scrapeplan.targets.engine import predict
from scrapeplan.targets.kubernetes.controllers import with_controller_updates
from scrapeplan.targets.prometheus import label_index
from scrapeplan.targets.prometheus.relabel import RelabelRule
from scrapeplan.targets.template_scrapes import monitors_by_endpoint
from tests import builders
from tests.conformance import generator, named_cases, named_world, objects
from tests.targets.running import monitor

PIECES = ("a", "b", ";", ".", r"\.", "|", "(.*)", "(.+)", "(a|b)", "(a.|)", "(?:a|b)", "a*", "é")
PATTERNS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
TEXTS = ["", "a", "b", ".", ";", "-", "é", "\n"]
TEXTS += [first + second for first in TEXTS[1:] for second in TEXTS[1:]] + [
    "a;b",
    "aba",
    "a.;",
    "a-;",
]


class Item(NamedTuple):
    meta_labels: dict


def read(bodies):
    """Without the detour through YAML, which would take most of the time."""
    return manifests.inventory_of([(body, Origin("app.yaml", len)) for body in bodies], "shop")


@given(PATTERNS | st.tuples(PATTERNS, PATTERNS).map("[^-;]+".join))
@example("[^-;]+")
@example("a[^-;]+;")
def test_regex_shortcuts_agree_with_re2(regex):
    plain = re2.compile(f"^(?s:{regex})$")
    for text in TEXTS:
        match, groups = plain.search(text), regexes.capturer(regex)(text)

        assert bool(regexes.matcher(regex)(text)) == bool(match)
        assert (groups and list(groups)) == (match and [match[0], *match.groups("")])


SOURCES = st.sampled_from([("x",), ("y",), ("x", "y")])
FILTERS = st.builds(
    lambda *fields: RelabelRule(*fields), st.sampled_from(["keep", "drop"]), SOURCES, PATTERNS
)
ITEMS = [
    Item({name: text for name, text in (("x", x), ("y", y)) if text})
    for x in TEXTS
    for y in TEXTS[:3]
]


@given(st.lists(FILTERS, min_size=1, max_size=2))
def test_narrowing_finds_what_trying_each_item_finds(rules):
    expected = [i for i in ITEMS if all(label_index.passes(rule, i.meta_labels) for rule in rules)]

    assert list(label_index.MetaLabelIndex(ITEMS).passing(rules)) == expected


@builders.rows(
    "make",
    by_label=lambda name: builders.service_monitor(name),
    by_name=lambda name: monitor(
        objects.rule("keep", f"{objects.META}service_name", regex=name), name=name, selector={}
    ),
    by_controller=lambda name: named_cases.pmon(
        {},
        namespace="shop",
        relabelings=[
            objects.rule("keep", f"{objects.META}pod_controller_name", regex=f"{name}-[^-;]+")
        ],
    )(name),
)
def test_a_monitor_is_tried_on_its_own_subject_alone(make, monkeypatch):
    names, tried, passes = [f"app-{n}" for n in range(100)], [], label_index.passes
    monkeypatch.setattr(label_index, "passes", lambda *args: tried.append(args) or passes(*args))
    bodies = [each(n) for n in names for each in (builders.deployment, builders.service, make)]

    prediction = predict(read(bodies))

    assert [each.object.name for each in prediction.targets] == sorted(names)
    assert len(tried) < 5 * len(names)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_the_input_never_shows(seed):
    bodies = generator.manifests(seed, namespaces=2, monitors_in_each=20)
    shuffled = random.Random(seed).sample(bodies, len(bodies))

    targets = predict(read(bodies)).targets

    assert predict(read(shuffled)).targets == targets != ()


def paths_in(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from paths_in(value[key], (*path, key))


def test_a_wrong_value_gives_a_located_error_or_a_prediction():
    chance, refused = random.Random(1), 0
    world = [each for each in named_world.manifests() if each["kind"] != "DaemonSet"]
    before, cases = read(world), list(named_cases.CASES.values())
    for _ in range(100):
        chosen = chance.sample(cases, 2)
        body = copy.deepcopy(chance.choice([*chosen, chance.choice(world)]))
        *parents, key = chance.choice(
            [p for p in paths_in(body) if p[0] not in ("apiVersion", "kind")]
        )
        wrong = chance.choice([None, True, -1, 1.5, "", "(", [], [None], {}, {"a": []}])
        reduce(getitem, parents, body)[key] = wrong
        try:
            after = before.overlay(read([*chosen, body]))
        except InputError as error:
            refused += str(error).startswith("app.yaml:")
        else:
            assert predict(with_controller_updates(before, after)).outcomes
            monitors_by_endpoint(after, ignore=lambda _: False)
    assert 20 < refused < 80
