"""What a cluster has after a change, given Flux's `suspend`, `prune` and `dependsOn`."""

from typing import NamedTuple

from scrapeplan.sources.rendering.deployers import applied_state
from scrapeplan.sources.rendering.records import RefusedError, Rendered, Rendering, Unrendered
from scrapeplan.sources.rendering.session import Session
from tests.builders import rows

VERSIONS = {
    "Kustomization": "kustomize.toolkit.fluxcd.io/v1",
    "HelmRelease": "helm.toolkit.fluxcd.io/v2",
}
KEEP = {"kustomize.toolkit.fluxcd.io/prune": "disabled"}
ONCE = {"kustomize.toolkit.fluxcd.io/ssa": "IfNotPresent"}


class Node(NamedTuple):
    body: dict
    children: tuple = ()
    refusal: str = ""


def thing(name, version=1, annotations=None, kind="Service"):
    metadata = {"name": name, "namespace": "shop", "annotations": annotations or {}}
    return Node({"apiVersion": "v1", "kind": kind, "metadata": metadata, "version": version})


def deployer(name, *children, kind="Kustomization", refusal="", needs=None, **spec):
    spec |= {"sourceRef": {"kind": "GitRepository", "name": "fleet"}}
    spec |= {"dependsOn": [{"name": needs}]} if needs else {}
    metadata = {"name": name, "namespace": "flux"}
    body = {"apiVersion": VERSIONS[kind], "kind": kind, "metadata": metadata, "spec": spec}
    return Node(body, children, refusal)


def release(name, *children, **spec):
    return deployer(name, *children, kind="HelmRelease", **spec)


def rendering(nodes, parents=(), parts=("source",)):
    result = Rendering()
    for node in nodes:
        resource = Rendered(node.body, parents=parents, parts=parts)
        inner = (*parts, str(resource.ref))
        result.objects.append(resource)
        result.extend(rendering(node.children, (resource,), inner))
        if node.refusal:
            error, built = RefusedError(node.refusal, "Mend it."), repr(node.children)
            part = Unrendered(inner[-1], error, built, resource, parts=inner, is_partial=True)
            result.unrendered.append(part)
    return result


A1, A2, B1, B2 = (thing(name, version) for name in "ab" for version in (1, 2))
SHOP = thing("shop", kind="Namespace")


@rows(
    ("base", "head", "cluster", "reported"),
    pruned=([deployer("k", A1, B1)], [deployer("k", A2)], "a2", []),
    not_pruned=([deployer("k", A1, B1)], [deployer("k", A2, prune=False)], "a2 b1", ["note"]),
    pruning_switched_on=([deployer("k", A1, prune=False)], [deployer("k", prune=True)], "", []),
    marked_to_stay=([deployer("k", thing("a", 1, KEEP))], [deployer("k")], "a1", ["note"]),
    kept_by_helm=(
        [release("r", thing("a", 1, {"helm.sh/resource-policy": "keep"}), B1)],
        [],
        "a1",
        ["note"],
    ),
    deleted_with_its_deployer=([deployer("k", release("r", A1))], [], "", []),
    orphaned_with_its_release=([deployer("k", release("r", A1), prune=False)], [], "a1", ["note"]),
    deletion_policy_orphan=([deployer("k", A1, deletionPolicy="Orphan")], [], "a1", ["note"]),
    deletion_policy_delete=([deployer("k", A1, prune=False, deletionPolicy="Delete")], [], "", []),
    an_orphan_goes_with_its_namespace=(
        [deployer("n", SHOP), deployer("k", A1, prune=False)],
        [deployer("n"), deployer("k", prune=False)],
        "",
        [],
    ),
    suspended_beside_another_change=(
        [deployer("k", A1, suspend=True), deployer("l", B1)],
        [deployer("k", A2, suspend=True), deployer("l", B2)],
        "a1 b2",
        ["unknown k"],
    ),
    suspended_alone_is_reviewed_as_if_resumed=(
        [release("r", A1, B1, suspend=True)],
        [release("r", A2, suspend=True)],
        "a2",
        ["note"],
    ),
    suspended_and_untouched=(
        [deployer("k", A1, suspend=True), B1],
        [deployer("k", A1, suspend=True), B2],
        "a1 b2",
        [],
    ),
    an_unchanged_child_of_a_suspended_one_goes_on=(
        [deployer("k", deployer("l", A1), suspend=True)],
        [deployer("k", deployer("l", A2), suspend=True)],
        "a2",
        [],
    ),
    new_values_below_a_suspended_one_wait=(
        [deployer("k", release("r", A1, values=1), suspend=True), B1],
        [deployer("k", release("r", A2, values=2), suspend=True), B2],
        "a1 b2",
        ["unknown k"],
    ),
    waits_for_a_suspended_one=(
        [deployer("k", suspend=True), deployer("l", A1, needs="k"), B1],
        [deployer("k", suspend=True), deployer("l", A2, needs="k"), B2],
        "a1 b2",
        ["unknown l"],
    ),
    created_once=(
        [deployer("k", thing("a", 1, ONCE), B1)],
        [deployer("k", thing("a", 2, ONCE), B2)],
        "a1 b2",
        ["unknown a"],
    ),
    its_dependency_is_deleted=(
        [deployer("k", B1), deployer("l", A1, needs="k")],
        [deployer("l", A2, needs="k")],
        "a1",
        ["error l"],
    ),
    its_dependency_may_be_in_the_cluster=(
        [deployer("l", A1)],
        [deployer("l", A2, needs="k")],
        "a2",
        [],
    ),
    refused=([deployer("k", A1)], [deployer("k", A2, B2, refusal="x")], "a1", ["error k"]),
    moved_into_a_refused_one=(
        [deployer("k", A1)],
        [deployer("k"), deployer("l", A1, refusal="x")],
        "",
        ["error l"],
    ),
    refused_before_and_touched=(
        [deployer("k", A1, refusal="x")],
        [deployer("k", A2, refusal="x")],
        "a1",
        ["unknown k"],
    ),
    refused_before_and_untouched=(
        [deployer("k", A1, refusal="x"), B1],
        [deployer("k", A1, refusal="x"), B2],
        "a1 b2",
        ["untouched k"],
    ),
    mended=([deployer("k", A1, refusal="x")], [deployer("k", A2)], "a2", []),
)
def test_what_the_cluster_has_after_a_change(base, head, cluster, reported):
    session = Session()
    applied = applied_state.as_applied(session, None, rendering(base), rendering(head))

    present = [*applied.new.objects, *applied.kept.values()]
    services = sorted(f"{s.ref.name}{s.body['version']}" for s in present if "version" in s.body)
    outcomes = {(True, True): "error", (True, False): "unknown", (False, False): "untouched"}
    said = [
        f"{outcomes[is_touched, is_broken]} {part.about.ref.name}"
        for part, is_touched, is_broken in applied.unapplied
    ]
    assert (" ".join(services), said + ["note"] * len(session.notes)) == (cluster, reported)
    assert applied.old.unrendered == applied.new.unrendered == []
