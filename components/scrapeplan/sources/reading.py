"""Reads the sources that `ReadOptions` name, and merges their inventories into `Inputs`."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from scrapeplan.errors import InputError, RemoteError
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds, ownership, running_versions
from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.inventory.kubernetes import custom_workloads
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.pipeline.inputs import Inputs, ManagedSource
from scrapeplan.settings import PulumiSource, Settings, Source
from scrapeplan.sources import files, manifests, trees
from scrapeplan.sources.cluster.choice import CURRENT, ClusterChoice
from scrapeplan.sources.prometheus import scrape_configs
from scrapeplan.sources.rendering.session import Session
from scrapeplan.sources.trees import Tree
from scrapeplan.targets.kubernetes import controllers
from scrapeplan.targets.plain_jobs import PlainJob

if TYPE_CHECKING:
    from scrapeplan.sources.cluster.api import Api

# An inventory for each source, in order. None stands for the cluster, which is read once.
Layers = Sequence[Inventory | None]


@dataclass(frozen=True, slots=True)
class KindsToList:
    """The kinds to list in a cluster. A required kind may be unserved, but not forbidden."""

    required: Collection[str]
    optional: Collection[str] = ()
    # None means all.
    namespaces: Collection[str] | None = None


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """What to read: the stack's settings, and what the command line adds to them."""

    settings: Settings
    # The folder that the paths of the sources are relative to.
    root: Path = field(default_factory=Path)
    # Read the cluster even if it is not a source.
    with_cluster: bool = False
    # Namespaces to read besides the stack's, such as those that it has just left.
    also_namespaces: Collection[str] = ()
    # List only these kinds in the cluster, and not all that a plan needs.
    lists: KindsToList | None = None
    # Leave out the cluster's kinds that only reports use, as a run that writes does.
    is_only_for_plan: bool = False
    # Files with plain Prometheus jobs.
    job_paths: Sequence[str] = ()
    # What rendering may do, and what it has already done.
    session: Session = field(default_factory=Session)
    # The default namespace for sources that are discovered later.
    default_namespace: str | None = None
    choice: ClusterChoice = CURRENT

    @property
    def reads_cluster(self) -> bool:
        return self.with_cluster or any(source.cluster for source in self.settings.sources)

    @property
    def programs(self) -> list[PulumiSource]:
        return [source for source in self.settings.sources if isinstance(source, PulumiSource)]


def read(options: ReadOptions, tree: Tree | None = None) -> Inputs:
    """Returns the inputs as the working tree and the cluster have them now."""
    # Files first: a mistake in them should not wait for the network.
    jobs, tree = scrape_configs.read(options.job_paths), tree or trees.current()
    if options.programs:
        return _read_with_programs(options, tree, jobs)
    return overlaid(options.settings, *read_layers(options, tree), jobs)


def read_layers(options: ReadOptions, tree: Tree) -> tuple[Layers, Inventory | None]:
    """Returns the inventory of each source, and the cluster's. A program's is still empty."""
    layers = [
        read_source(source, options.root, tree, options.session)
        for source in options.settings.sources
    ]
    return layers, read_cluster(options, connect(options.choice)) if options.reads_cluster else None


def start_programs(options: ReadOptions) -> None:
    """Starts the previews of the Pulumi programs, so that they run beside all other work."""
    if options.session.is_untrusted or not options.programs:
        return
    from scrapeplan.sources.pulumi import previewing  # Other sources do not need it.

    for source in options.programs:
        previewing.start(options.session, source, options.root)


def _read_with_programs(options: ReadOptions, tree: Tree, jobs: Sequence[PlainJob]) -> Inputs:
    """Returns the inputs of one of the clusters that the programs deploy to, after `pulumi up`."""
    start_programs(options)
    from scrapeplan.sources.pulumi import layers as pulumi_layers  # Slow to import.

    (name, options), *others = pulumi_layers.by_cluster(options).items()
    layers, live = read_layers(options, tree)
    sources = options.settings.sources
    old, new = pulumi_layers.with_programs(options, sources, (layers, layers), live, tree)
    if others:
        names = some(other for other, _ in others)
        reason = f"the cluster of {name} is read, not that of {names}. See --pulumi-provider"
        new = [*new, Inventory(unread=(Unread(Location(), reason),))]
    for source, layer in zip_longest(sources, new):
        for part in layer.unread if layer and not (source and source.is_rendered) else ():
            options.session.say(f"{part.location}: {part.reason}.".removeprefix(": "))
    return overlaid(options.settings, new, without_deleted(live, refs_in(old) - refs_in(new)), jobs)


def without_deleted(live: Inventory | None, deleted: set[Ref]) -> Inventory | None:
    """Returns the cluster without these objects, nor those that their controllers made."""
    return controllers.without(live, deleted) if live and deleted else live


def refs_in(layers: Layers) -> set[Ref]:
    return {ref for layer in layers if layer for ref in layer.objects}


def read_source(
    source: Source,
    root: Path,
    tree: Tree,
    session: Session,
    known: manifests.ResourceCache | None = None,
) -> Inventory | None:
    """Returns the objects of one source as a tree has it, or None if that is the cluster."""
    if source.cluster:
        return None
    if isinstance(source, PulumiSource):
        return Inventory()  # The programs are read together, since one may patch another's objects.
    if source.is_rendered:
        from scrapeplan.sources.rendering import layers  # Plain files do not pay for the import.

        return layers.read(session, source, root, tree)
    path = path_of(source, root)
    start = path if tree.folder is None else str(tree.find(path))

    def name_of(file: str) -> str:
        return tree.name(path if file == start else Path(path, os.path.relpath(file, start)))

    return manifests.read(
        start, source.default_namespace, source.allow_empty, name_of, known, source.manage
    )


def overlaid(
    settings: Settings, layers: Layers, live: Inventory | None, jobs: Sequence[PlainJob] = ()
) -> Inputs:
    """Returns the inputs that the sources add up to, each laid over those before it."""
    managed, unmanaged = list[ManagedSource](), set[Ref]()
    for source, layer in zip(settings.sources, layers, strict=False):
        if layer and source.manage:
            path = os.path.normpath(source.target)
            managed.append(ManagedSource(path, source.default_namespace, layer))
        elif layer:
            unmanaged |= {monitor.ref for monitor in layer.of_kind(*ownership.MANAGED_KINDS)}
    # A managed monitor is what its file says, whatever a later source or the cluster has.
    stacked = [*(layer or live or Inventory() for layer in layers), *map(_monitors_in, managed)]
    sources = reduce(Inventory.overlay, stacked or [Inventory()])
    sources, live = custom_workloads.filled_in(sources, live)
    cluster = live and running_versions.with_default_versions(live, None)
    versioned = (
        cluster if sources is live else running_versions.with_default_versions(sources, live)
    )
    inputs = Inputs(settings, versioned or sources, cluster, tuple(jobs))
    return replace(inputs, managed=tuple(managed), unmanaged=frozenset(unmanaged))


def _monitors_in(source: ManagedSource) -> Inventory:
    """Returns only the monitors of a managed source."""
    whole = source.inventory
    monitors = {monitor.ref: monitor for monitor in whole.of_kind(*ownership.MANAGED_KINDS)}
    return Inventory(
        monitors,
        shadowed=tuple(monitor for monitor in whole.shadowed if monitor.ref in monitors),
        refusals=tuple(refusal for refusal in whole.refusals if refusal.resource.ref in monitors),
    )


def path_of(source: Source, root: Path) -> str:
    """Returns a source's path under the root. A command's path is the root itself."""
    path = "." if source.command else source.target
    return path if path == files.STDIN else os.path.normpath(root / path)


def connect(choice: ClusterChoice = CURRENT) -> "Api":
    """Returns a client for the API server of the chosen kubeconfig context."""
    # Offline commands should not pay for importing this.
    from scrapeplan.sources.cluster.api import Api

    return Api(choice)


def read_cluster(options: ReadOptions, api: "Api") -> Inventory:
    """Returns the cluster's objects. Raises if it is not the cluster that the stack pins."""
    from scrapeplan.sources.cluster import listing

    settings, lists = options.settings, options.lists
    listing.require_pinned(api, settings.cluster_uid)
    if lists is not None:
        only = {*lists.required, *lists.optional}
        return listing.read(api, lists.namespaces, lists.required, only)
    required = {*ownership.GENERATED_KINDS}
    if any(source.cluster for source in settings.sources):
        required |= {*kinds.BUILT_IN_WORKLOADS}
    if settings.monitor_labels is None:
        required |= {*kinds.SERVERS}
    extra = {*settings.release, *options.also_namespaces}
    only = kinds.KINDS.keys() - (kinds.ONLY_FOR_REPORTS if options.is_only_for_plan else ())
    live = listing.read(api, settings.namespaces and {*settings.namespaces, *extra}, required, only)
    if "ServiceMonitor" in live.unserved:
        raise RemoteError(
            f"{api.server} has no ServiceMonitor CRD. Install prometheus-operator or its "
            "CRDs first, or check the kubeconfig's context."
        )
    require_objects(live, settings)
    return live


def require_objects(live: Inventory | None, settings: Settings) -> None:
    """Raises InputError if the cluster is a source and has nothing to scrape."""
    if live and any(source.cluster and not source.allow_empty for source in settings.sources):
        _refuse_empty(live, settings.namespaces)


def _refuse_empty(live: Inventory, namespaces: Sequence[str] | None) -> None:
    """Raises InputError unless the namespaces have a workload or Service that we did not make."""
    for resource in live.of_kind(*kinds.WORKLOADS, *kinds.ENTRIES, "Service"):
        if not ownership.owner_of(resource) and (
            not namespaces or resource.ref.namespace in namespaces
        ):
            return
    where = f" in {', '.join(namespaces)}" if namespaces else ""
    raise InputError(
        f"The cluster has no workload or Service{where}. Check the kubeconfig's context and the "
        "setting `namespaces`, or give this source `allowEmpty: true`."
    )
