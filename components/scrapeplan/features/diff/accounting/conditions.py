"""The cases in which a row of the table does not hold.

Each function takes one changed field. It returns why that field is unknown after all, as a clause,
or None if the row holds.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from scrapeplan.checks.monitor import no_match
from scrapeplan.features.diff.accounting import connections, remote_writes, scrape_path
from scrapeplan.features.diff.accounting.changes import DATA_KINDS, ChangedObject, OutlineKey
from scrapeplan.features.diff.accounting.scrape_path import ScrapePath
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds, outlines
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operated import fields as operated_fields
from scrapeplan.inventory.operator import server_flags
from scrapeplan.inventory.outlines import Masked, digest
from scrapeplan.inventory.resources import (
    FieldPath,
    Resource,
    as_mapping,
    as_mappings,
    as_text,
    as_texts,
    dig,
    dotted,
)
from scrapeplan.parsing.durations import milliseconds_or_zero
from scrapeplan.rules.firing import DEFAULT_LOOKBACK_MS
from scrapeplan.rules.promql import lexing
from scrapeplan.targets.prometheus.scraping import Target

# Half of Prometheus's default. A timeout that stays at this or above counts as enough.
_SHORT_TIMEOUT_MS = 5_000
_FILE_FIELD = re.compile(r'"\w+File": "([^"]+)"')
_MESH_KEY = re.compile(r"linkerd\.io/|istio\.io/|kuma\.io/|consul\.hashicorp\.com/|cilium\.io/")
# The prediction reads the first of these, and the others size a proxy or set its logging.
_HARMLESS_MESH_KEY = re.compile(
    r"sidecar\.istio\.io/(inject|status|\w+InboundPorts)$|istio\.io/rev$|(?i:cpu|memory|log|version)"
)
_ASKS_FOR_SCRAPING = re.compile(
    r"(?i)(service|pod)_?monitor|prometheus\.io/|scrape|job_name"
    r"|\.(monitoring|exporter|telemetry|metrics\w*)(\.[a-z]|$)"
)
# Switching one of these on may end a scrape, where any other switch only adds one.
_RESTRICTS_SCRAPING = re.compile(r"(?i)disable|tls|ssl|https|secure|auth|rbac|networkPolicy")
_SHAPES_PODS = re.compile(
    r"(?i:label|selector|hibernat|suspend|paused|shutdown)|(\.p|P)ort(s|Name|Number)?\b"
)
_RANGE_OR_OFFSET = re.compile(r"(?:\[|\boffset\b)\s*(\d\w+)")
_POD_COUNT = re.compile(r"(?i)replicas|instances|count|size")
_TARGET_DECIDES = "only the target knows whether it accepts that"


class FieldEdit(NamedTuple):
    """One changed field. None stands for an absent value, and a value may be masked."""

    change: ChangedObject
    path: FieldPath
    before: Any
    after: Any
    scrapes: ScrapePath


def matched_nothing_in_the_files(edit: FieldEdit) -> str | None:
    """Doubts the deletion of a monitor that may select Services or pods deployed from elsewhere."""
    base, monitor = edit.scrapes.before, edit.change.before
    if monitor is None or monitor.ref in base.targets or "Service" in base.side.inventory.listed:
        return None
    checks = {f.check for f in base.side.analysis.findings if f.object == monitor.ref}
    remaining = edit.scrapes.after.side.inventory.of_kind(monitor.ref.kind)
    if checks.isdisjoint(no_match.IDS) or any(other.spec == monitor.spec for other in remaining):
        return None
    return "what it selects is not in the input, and may be deployed from elsewhere"


def replaces_a_value(edit: FieldEdit) -> str | None:
    """Doubts a value that is changed or removed, and accepts one that is added."""
    return None if edit.before is None else "what relied on its old value is not known"


def has_a_value(edit: FieldEdit) -> str | None:
    """Doubts the field unless it is absent or empty on both sides."""
    is_empty = all(value in (None, digest("")) for value in (edit.before, edit.after))
    return None if is_empty else "what it evaluates is not predicted"


def turns_it_on(edit: FieldEdit) -> str | None:
    """Doubts pausing or suspending an object, since later changes no longer reach its pods."""
    return "later changes no longer reach its pods" if edit.after else None


def turns_it_off(edit: FieldEdit) -> str | None:
    """Doubts switching off a receiver of samples."""
    return "whatever sent samples to it is not in the input" if edit.before else None


def is_no_rule(edit: FieldEdit) -> str | None:
    """Doubts a monitoring object that is not modelled, unless its kind holds rules."""
    is_rule = edit.change.ref.kind.endswith(("Rule", "Rules"))
    return None if is_rule else "what it scrapes or routes is not predicted"


def drops_a_needed_token(edit: FieldEdit) -> str | None:
    """Doubts no longer mounting the service account's token."""
    is_dropped = edit.after is False
    return "discovery and the review of a scraper's token need it" if is_dropped else None


def changes_the_operator(_: FieldEdit) -> str | None:
    return "another operator may be in charge of it now"


def is_unserved_version(edit: FieldEdit) -> str | None:
    """Doubts an unknown apiVersion on a kind of Kubernetes or of the Prometheus Operator."""
    known = kinds.KINDS.get(edit.change.resource.body.get("kind", ""))
    if not known or edit.change.outlined_group is not None or edit.after == known.api_version:
        return None
    is_fixed = "coreos" in known.api_version or not kinds.is_custom(known.api_version)
    return "the cluster may not serve that version" if is_fixed else None


def may_be_selected_elsewhere(edit: FieldEdit) -> str | None:
    """Doubts a changed or removed label, by which a server outside the input may select."""
    inventory = edit.scrapes.after.side.inventory
    if edit.before is None or inventory.of_kind(*kinds.SERVERS, *kinds.OTHER_SERVERS):
        return None
    kind = edit.change.ref.kind
    if kind == "Namespace" and not outlines.ABOUT_METRICS.search(f" {edit.path[-1]}"):
        return None
    if kind in kinds.OTHER_MONITORS and not kind.startswith("VM"):
        return None  # A cloud's managed Prometheus reads every monitor of its kinds.
    return "a Prometheus that is not in the input may select by that label"


def configures_a_mesh_or_scraping(edit: FieldEdit) -> str | None:
    """Doubts the annotations of pods and namespaces that something outside the input reads."""
    key = str(edit.path[-1])
    if _MESH_KEY.search(key) and not _HARMLESS_MESH_KEY.search(key):
        return "it configures a mesh's proxy, which may refuse scrapes"
    is_checksum = re.search(r"(?i)checksum|hash|sha256", key)
    if outlines.ABOUT_METRICS.search(key) and not is_checksum and edit.before is not None:
        return "whatever reads that annotation is not in the input"
    return None


def changes_the_connection(edit: FieldEdit) -> str | None:
    """Doubts a change to a scrape's scheme, TLS or credentials, which the target may refuse.

    TLS settings mean nothing to a plain-text scrape, and turning verification off loses no target.
    """
    pairs = edit.scrapes.target_pairs(edit.change)
    if "tlsConfig" in edit.path and "oauth2" not in edit.path:
        is_plain = pairs and all(target.scheme == "http" for _, target in pairs)
        is_lenient = edit.path[-1] == "insecureSkipVerify" and not edit.before
        if is_plain or is_lenient:
            return None
    if edit.path[-1] == "scheme" and _scheme(edit.before) == _scheme(edit.after):
        return None
    if pairs and all(_is_known_to_connect(edit, *pair) for pair in pairs):
        return None
    is_default_type = edit.path[-1] == "type" and {edit.before, edit.after} == {None, "Bearer"}
    return None if is_default_type or edit.path[-1] == "optional" else _TARGET_DECIDES


def _is_known_to_connect(edit: FieldEdit, old: Target, new: Target) -> bool:
    """Returns whether the pod's flags or Certificate show that the edited field is right."""
    if edit.path[-1] == "serverName":
        return connections.is_verified(new, edit.scrapes.after.side)
    # Nothing shows that a pod can do without the credentials that it was sent over TLS.
    is_credential = not {"scheme", "insecureSkipVerify", "ca"}.intersection(edit.path)
    if is_credential and edit.before is not None and (old.scheme, new.scheme) != ("https", "http"):
        return False
    return "oauth2" not in edit.path and connections.is_accepted(old, new, edit.scrapes)


def loses_a_verified_name(edit: FieldEdit) -> str | None:
    """Doubts taking a name from a Certificate, unless all who use it are known to verify it."""
    after = edit.scrapes.after
    users = edit.scrapes.users[OutlineKey(edit.change.outlined_group or "", edit.change.ref)]
    targets = [after.targets.get(user, ()) for user, _ in users if user.kind in kinds.ALL_MONITORS]
    is_verified = len(targets) == len(users) and all(
        own and all(connections.is_verified(target, after.side) for target in own)
        for own in targets
    )
    return None if edit.before is None or is_verified else is_needed(edit)


def changes_a_parameter(edit: FieldEdit) -> str | None:
    """Doubts a changed URL parameter, except a probe's.

    A prober's host and module are part of a target's identity, which the prediction compares.
    """
    is_probe = any(target.probed for _, target in edit.scrapes.target_pairs(edit.change))
    return None if is_probe or "target" in edit.path else _TARGET_DECIDES


def tightens_a_limit(edit: FieldEdit) -> str | None:
    """Doubts a lower scrape limit. Uses the one in force: a server may set or cap a monitor's."""
    name = str(edit.path[-1]).removeprefix("enforced")
    name = name[0].lower() + name[1:]
    pairs = edit.scrapes.target_pairs(edit.change)
    limits = [(old.job.limits.get(name), new.job.limits.get(name)) for old, new in pairs]
    if not any(map(any, limits)):
        limits = [(edit.before, edit.after)]
    sizes = [(_limit_value(old), _limit_value(new)) for old, new in limits]
    if any(new < old for old, new in sizes):
        return "a scrape above that limit fails as a whole"
    return None


def shortens_the_timeout(edit: FieldEdit) -> str | None:
    """Doubts a scrape timeout that becomes shorter and ends up under five seconds."""
    for old_target, new_target in edit.scrapes.target_pairs(edit.change):
        old, new = (
            milliseconds_or_zero(old_target.timeout),
            milliseconds_or_zero(new_target.timeout),
        )
        if new < min(old, _SHORT_TIMEOUT_MS):
            return "the target may need longer than that to answer"
    return None


def goes_stale_for_unseen_rules(edit: FieldEdit) -> str | None:
    """Doubts a scrape interval over the query lookback, if the input has no rule to check."""
    rules = edit.scrapes.after.side.analysis.rules
    lookback = rules.firing.longest_lookback_ms if not rules.loading.loaded else float("inf")
    for old, new in edit.scrapes.target_pairs(edit.change):
        if milliseconds_or_zero(old.interval) <= lookback < milliseconds_or_zero(new.interval):
            return "its series now go stale between two scrapes"
    return None


def outlasts_the_lookback(edit: FieldEdit) -> str | None:
    """Doubts a delay that is longer than Prometheus's five-minute lookback."""
    is_long = milliseconds_or_zero(as_text(edit.after)) > DEFAULT_LOOKBACK_MS
    return "results now go stale between two evaluations" if is_long else None


def removes_a_destination(edit: FieldEdit) -> str | None:
    """Doubts a changed or removed destination of alerts or samples."""
    return None if edit.before is None else "where alerts and samples arrive is not worked out"


def writes_elsewhere(edit: FieldEdit) -> str | None:
    """Doubts an edit to a remote write whose series, or whose readers, are not all followed."""
    if edit.before is None and len(edit.path) == 3:
        return None  # A new destination takes nothing away.
    sides = edit.scrapes.before.side, edit.scrapes.after.side
    return remote_writes.doubt(edit.change.before, edit.change.resource, *sides)


def deletes_a_receiver(edit: FieldEdit) -> str | None:
    """Doubts deleting a server that got remote writes, if a panel or the like may have asked it."""
    sides = edit.scrapes.before.side, edit.scrapes.after.side
    return remote_writes.doubt_about_receiver(edit.change.ref, *sides)


def toggles_an_unread_feature(edit: FieldEdit) -> str | None:
    """Doubts a feature flag other than those for agent mode and for experimental PromQL."""
    versions = (edit.change.before, edit.change.after)
    old, new = (server_flags.features(server) if server else frozenset() for server in versions)
    is_read = (old ^ new) - (new & {"remote-write-receiver"}) <= {"agent", *lexing.FEATURES}
    return None if is_read else "what that feature does to scrapes and rules is not worked out"


def shortens_an_unseen_lookback(edit: FieldEdit) -> str | None:
    """Doubts a shorter lookback on a server that has series of which no interval is known."""
    old, new = (milliseconds_or_zero(as_text(value) or "5m") for value in (edit.before, edit.after))
    server = edit.change.resource
    has_others = server_flags.accepts_samples(server) or "additionalScrapeConfigs" in server.spec
    is_doubtful = not new or (new < old and has_others)
    return "some of its series may now go stale between two samples" if is_doubtful else None


def drops_samples_in_use(edit: FieldEdit) -> str | None:
    """Doubts a retention that becomes shorter than a range or an offset in the server's rules."""
    # With no retention, the operator sets one day, unless the server has a size limit.
    default = "100y" if "retentionSize" in edit.change.resource.spec else "24h"
    old, new = (
        milliseconds_or_zero(as_text(time) or default) for time in (edit.before, edit.after)
    )
    needing = some(
        rule.name
        for rule, scope in edit.scrapes.after.side.analysis.rules.loading.loaded
        if 0 < new < old and edit.change.ref in (scope or ()) and rule.expression.is_read
        for span in _RANGE_OR_OFFSET.findall(lexing.masked(rule.text)[0])
        if milliseconds_or_zero(span) > new
    )
    return f"older samples are needed by {needing}" if needing else None


def changes_the_major_version(edit: FieldEdit) -> str | None:
    """Doubts a downgrade from Prometheus 3 to 2, or an upgrade from 2 to 3.

    The upgrade is safe if every job has a `fallbackScrapeProtocol`.
    """
    versions = (edit.change.before, edit.change.after)
    old, new = (server_flags.release(server)[:2] if server else "" for server in versions)
    if edit.change.ref.kind not in kinds.SERVERS or {old, new} != {"2.", "3."}:
        return None
    if new == "2.":
        return "Prometheus 2 stores `le` and `quantile` as each target writes them"
    side, server = edit.scrapes.after.side, edit.change.resource
    classes = as_mappings(server.spec.get("scrapeClasses"))
    by_class = {item.get("name"): item for item in classes}
    by_class[None] = next((item for item in classes if item.get("default")), {})
    for target in edit.scrapes.after.targets.get(server.ref, ()):
        spec = monitor.spec if (monitor := side.inventory.get(target.monitor)) else {}
        if "fallbackScrapeProtocol" not in {**by_class.get(spec.get("scrapeClass"), {}), **spec}:
            return "without fallbackScrapeProtocol, Prometheus 3 refuses a wrong Content-Type"
    return None


def unmounts_a_file(edit: FieldEdit) -> str | None:
    """Doubts removing or replacing a server's volume that holds a `caFile`, token or the like."""
    old, new = edit.change.before, edit.change.after
    if old is None or new is None:
        return None
    jobs = {
        target.pool: target.job.credentials
        for target in edit.scrapes.after.targets.get(new.ref, ())
    }
    for file in sorted(set(_FILE_FIELD.findall(as_text([*jobs.values(), new.spec])))):
        if (source := _volume_of(file, old)) and source != _volume_of(file, new):
            return "a monitor or the server reads a file from a volume that is gone or replaced"
    return None


def leaves_nodes(edit: FieldEdit) -> str | None:
    """Doubts narrower scheduling of a DaemonSet, which has a target on each of its nodes."""
    before, after = edit.change.before, edit.change.after
    if before is None or after is None or after.ref.kind != "DaemonSet":
        return None
    old, new = (dig(workloads.template(version), "spec") for version in (before, after))
    if "tolerations" in edit.path:
        kept = as_mappings(new.get("tolerations"))
        is_narrower = {"operator": "Exists"} not in kept and any(
            toleration not in kept for toleration in as_mappings(old.get("tolerations"))
        )
    elif "affinity" in edit.path:
        is_narrower = "nodeAffinity" in edit.path and bool(dig(new, "affinity", "nodeAffinity"))
    else:
        is_narrower = edit.after is not None
    return "it may leave nodes, whose targets go with it" if is_narrower else None


def removes_the_listener(edit: FieldEdit) -> str | None:
    """Doubts removing the container that may have served the scraped port.

    A target that is addressed by number is still predicted when that container is gone.
    """
    if edit.after is not None:
        return None
    scraped = {target.port for _, target in edit.scrapes.target_pairs(edit.change)}
    kept = {port.number for port in workloads.tcp_ports(edit.change.resource)}
    declared = {port["containerPort"] for port in edit.before.get("ports", ())}
    is_exporter = outlines.ABOUT_METRICS.search(f" {edit.before.get('name')}")
    undeclared = scraped - kept
    is_listener = undeclared & declared or (undeclared and is_exporter)
    return "the scraped port may have been that container's" if is_listener else None


def stops_monitoring(edit: FieldEdit) -> str | None:
    """Doubts deleting an operator, a scraper or an Alertmanager, or scaling one to zero."""
    old, new = edit.change.before, edit.change.after
    if (
        old is None
        or workloads.is_scaled_to_zero(old)
        or not scrape_path.monitoring_containers(old)
    ):
        return None
    if new and not workloads.is_scaled_to_zero(new) and scrape_path.monitoring_containers(new):
        return None
    return "it ran an operator, a scraper or an Alertmanager, and no other is known to do its work"


def scales_to_zero(edit: FieldEdit) -> str | None:
    is_off = edit.after is not None and digest(edit.after) == digest(0)
    return "it no longer runs" if is_off else None


def changes_a_used_key(edit: FieldEdit) -> str | None:
    """Doubts a changed key of a Secret or ConfigMap that a monitor or a server reads."""
    for user, reference in edit.scrapes.users[OutlineKey("", edit.change.ref)]:
        is_new_to_a_monitor = edit.before is None and user.kind in kinds.ALL_MONITORS
        if reference.key_digest in (None, digest(edit.path[1])) and not is_new_to_a_monitor:
            return f"{user} uses it"
    return None


def is_needed(edit: FieldEdit) -> str | None:
    """Always doubts, and names the objects that need this Secret, ConfigMap or maker of one."""
    key = OutlineKey(edit.change.outlined_group or "", edit.change.ref)
    needed = "it" if key.ref.kind in DATA_KINDS else "what it provides"
    return f"{needed} is needed by {some({user for user, _ in edit.scrapes.users[key]})}"


def is_dropped_on_reading(edit: FieldEdit) -> str | None:
    """Doubts a field of another scraper's spec that the prediction does not read.

    The inventory keeps exactly the fields that are read, so a field that it lacks is not.
    """
    for side in (edit.scrapes.before.side, edit.scrapes.after.side):
        kept: Any = resource.body if (resource := side.inventory.get(edit.change.ref)) else None
        for step in edit.path:
            if isinstance(kept, list):
                return None
            kept = as_mapping(kept).get(str(step))
        if kept is not None:
            return None
    return "what that does to its scrapes is not worked out"


def asks_for_scraping(edit: FieldEdit) -> str | None:
    """Doubts a custom resource's field whose name speaks of scraping.

    An operator may make a monitor, or open a metrics port, because its resource says so.
    """
    is_switched_on = edit.before in (None, digest(False)) and edit.after == digest(True)
    if not edit.path:
        fields = list(_field_names(edit.change.resource.body.get("spec"), "spec"))
    elif is_switched_on and not _RESTRICTS_SCRAPING.search(dotted(edit.path)):
        fields = []
    else:
        fields = [dotted(edit.path)]
    if any(map(_ASKS_FOR_SCRAPING.search, fields)):
        return "it speaks of scraping, and its kind is not understood"
    return None


def shapes_scraped_pods(edit: FieldEdit) -> str | None:
    """Doubts a custom resource's field that may change the labels, ports or count of its pods."""
    field = dotted(edit.path)
    values = (edit.before, edit.after)
    old, new = ({*value.settings} if isinstance(value, Masked) else set() for value in values)
    is_about_metrics = any(setting.is_about_metrics for setting in old ^ new)
    is_off = _POD_COUNT.fullmatch(str(edit.path[-1])) and scales_to_zero(edit)
    if is_about_metrics or is_off or _SHAPES_PODS.search(field) or asks_for_scraping(edit):
        return "a monitor may select its pods, which are not predicted"
    return None


def is_beyond_its_row(edit: FieldEdit) -> str | None:
    """Doubts an edit to a custom resource that may change the pods which its operator makes.

    An edit is safe if the field is one that `inventory/operated/table.py` accounts for.
    """
    field = ".".join(step for step in edit.path if isinstance(step, str))
    sides = (edit.scrapes.before.side, edit.scrapes.after.side)
    kept = (
        custom.body[operated_fields.KEPT]
        for side in sides
        for custom in side.inventory.custom_in(edit.change.ref.namespace)
        if custom.ref == edit.change.ref and operated_fields.KEPT in custom.body
    )
    type_name = f"{edit.change.outlined_group}/{edit.change.ref.kind}"
    verdict = operated_fields.verdict(type_name, field, list(kept))
    if verdict == "unjudged" or (verdict is None and shapes_scraped_pods(edit)):
        return "what its operator makes of that is not predicted"
    return None


def _scheme(value: object) -> str:
    return as_text(value).lower() or "http"


def _limit_value(limit: object) -> float:
    """Returns a count, or a size such as `10MB` in bytes. Zero and None mean no limit."""
    parts = re.fullmatch(r"(\d+(?:\.\d+)?)(?:([KMGTPE]?)i?B)?", as_text(limit) or "0")
    if parts is None:
        return 0  # What cannot be read counts as the lowest limit.
    unit = 1 << (10 * " KMGTPE".index(parts[2] or " "))
    return float(parts[1]) * unit or float("inf")


def _volume_of(file: str, server: Resource) -> object:
    """Returns the volume from which a server's pods get a file, or None if it mounts none there."""
    for field in ("secrets", "configMaps"):
        for name in as_texts(server.spec.get(field)):
            if file.startswith(f"/etc/prometheus/{field.lower()}/{name}/"):
                return field, name
    volumes = {volume.get("name"): volume for volume in as_mappings(server.spec.get("volumes"))}
    for mount in as_mappings(server.spec.get("volumeMounts")):
        if f"{file}/".startswith(f"{as_text(mount.get('mountPath')).rstrip('/')}/"):
            return mount, volumes.get(mount.get("name"))
    return None


def _field_names(value: Any, name: str) -> Iterator[str]:
    """Yields the dotted path of each value below `name`, except those that are false."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _field_names(inner, f"{name}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _field_names(item, f"{name}[]")
    elif value != digest(False):
        yield name
