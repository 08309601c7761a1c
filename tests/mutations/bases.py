"""The healthy manifests that are edited, and what a cluster holds once they are deployed."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from sandbox import go_yaml
from scrapeplan.errors import InputError, UnsafeRunError
from scrapeplan.parsing import documents
from scrapeplan.pipeline import planning
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.records import StackState
from scrapeplan.settings import Settings
from scrapeplan.sources import manifests
from tests import builders

SHOP, KUBE_PROMETHEUS = "shop", "kube-prometheus"
_SHOP_FILES = ("workloads/shop.yaml", "workloads/payments.yaml", "monitors/checkout.yaml")
_SETTINGS = {SHOP: {"monitorLabels": {"release": "main"}}, KUBE_PROMETHEUS: {}}


def available():
    return (SHOP, KUBE_PROMETHEUS) if builders.CORPUS.is_dir() else (SHOP,)


@cache
def objects(base):
    """Returns the base's objects by `kind/namespace/name`. They are shared: never change one."""
    if base == SHOP:
        files = [builders.ROOT / "stacks" / name for name in _SHOP_FILES]
        files.append(Path(__file__).with_name("shop-platform.yaml"))
    else:
        files = sorted((builders.CORPUS / base).rglob("*.yaml"))
    read = (each for file in files for each in go_yaml.documents(file.read_text("utf-8")))
    return {key_of(body): body for each in read for body in each.get("items", [each])}


def key_of(body):
    metadata = body.get("metadata", {})
    return f"{body['kind']}/{metadata.get('namespace', '')}/{metadata.get('name', '')}"


def inputs(base, bodies):
    """Returns the objects as scrapeplan reads them from one file each."""
    found = [pair for key, body in bodies.items() for pair in _read(base, key, body)]
    settings = Settings.model_validate({"sources": [{"path": base}]} | _SETTINGS[base])
    return Inputs(settings, manifests.inventory_of(found, "default"))


def _read(base, key, body):
    is_unedited = objects(base).get(key) is body
    return _read_unedited(base, key) if is_unedited else _parsed(base, key, body)


@cache
def _read_unedited(base, key):
    return _parsed(base, key, objects(base)[key])


def _parsed(base, key, body):
    parsed = documents.parse(builders.as_yaml(body))
    return list(manifests.objects_in(parsed, f"{base}/{key.replace('/', '-')}.yaml"))


def deployed(base, bodies):
    """Returns the manifests and what `pulumi up` keeps beside them, after an `up` of the base.

    This asks scrapeplan which objects it writes, and never what they will scrape.
    """
    theirs = [body for body in bodies.values() if not body["apiVersion"].startswith("scrapeplan/")]
    before = _first_plan(base)
    assert not before.patches
    try:
        given = inputs(base, bodies)
        sources = given.sources.changed(replace(each, origin=None) for each in before.objects)
        state = StackState(frozenset(each.ref for each in before.objects), owner=before.owner)
        plan = planning.make_plan(replace(given, sources=sources), state)
    except (InputError, UnsafeRunError):
        plan = before
    return theirs + [each.body for each in (before if plan.stop else plan).objects]


@cache
def _first_plan(base):
    return planning.make_plan(inputs(base, objects(base)))
