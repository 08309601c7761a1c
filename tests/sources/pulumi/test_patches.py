"""A patch's fields on an object, and the object once the patch is deleted."""

from scrapeplan.inventory.resources import Origin
from scrapeplan.sources.pulumi import patches
from scrapeplan.sources.pulumi.objects import Manifest
from tests.builders import manifest, rows

HTTP, METRICS = {"name": "http", "port": 80}, {"name": "metrics", "port": 9102}


def pods(**container):
    return {"template": {"spec": {"containers": [{"name": "app", **container}]}}}


@rows(
    ("api_version", "kind", "own", "patch", "patched"),
    ports_merge=(
        *("v1", "Service", {"ports": [HTTP]}),
        *({"ports": [METRICS]}, {"ports": [HTTP, METRICS]}),
    ),
    containers_merge=(
        *("apps/v1", "Deployment", pods(image="app")),
        *(pods(args=["--metrics"]), pods(image="app", args=["--metrics"])),
    ),
)
def test_a_patch_adds_its_fields_and_takes_them_along(api_version, kind, own, patch, patched):
    own, patch, patched = (
        manifest(api_version, kind, "web", spec=spec) for spec in (own, patch, patched)
    )
    origin = Origin("", lambda _: 1)
    assert patches.applied(Manifest(own, origin), Manifest(patch, origin)).body == patched
    assert patches.withdrawn(patched, patch)["spec"] == own["spec"]


@rows(
    ("api_version", "kind", "own", "patch"),
    selector=("v1", "Service", {"selector": {"app": "web"}}, {"selector": {"tier": "front"}}),
    custom_list=("example.com/v1", "Widget", {"ports": [HTTP]}, {"ports": [METRICS]}),
)
def test_a_patch_replaces_an_atomic_field(api_version, kind, own, patch):
    own, patch = (
        Manifest(manifest(api_version, kind, "web", spec=spec), Origin("", lambda _: 1))
        for spec in (own, patch)
    )
    assert patches.applied(own, patch).body == patch.body
