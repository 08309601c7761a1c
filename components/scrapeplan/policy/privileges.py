"""Keeps an annotation to its own pods, unless the setting `annotationPrivileges` allows more.

Anyone who can edit a workload can write an annotation, and no one reviews it for the stack. A
Monitor spec is a file among the stack's sources, so it is not confined.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from pydantic.alias_generators import to_camel

from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import rules
from scrapeplan.intents.records import Intent, ProbeIntent, RequestedScrape, RequestPlace, Subject
from scrapeplan.intents.rules import META
from scrapeplan.inventory import kinds
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.operator.monitors import RelabelConfig
from scrapeplan.inventory.resources import Ref, dig
from scrapeplan.parsing import regexes
from scrapeplan.policy.config import ALL_NAMESPACES, AnnotationPrivileges

NOT_ALLOWED = Check("annotation/not-allowed", "error")

Privilege = Literal["namespace_label", "other_hosts", "prometheus_files", "secrets"]

_TLS_FILES = ("caFile", "certFile", "keyFile")
_OTHER_HOST_FIELDS = ("oauth2", "proxyFromEnvironment", "proxyUrl")
_SENT_SECRETS = ("authorization", "basicAuth", "bearerTokenSecret")
# The labels that decide where a scrape goes. A scheme is put into the URL unchecked, so it can
# hold a host. Only other scrapers read the last two.
_ROUTING_LABELS = ("__address__", "__scheme__", "__unix_socket__", "__proxy_url__", "__tenant_id__")
_NAMESPACE, _POD_IP = f"{META}namespace", f"{META}pod_ip"

_GROUP_REFERENCE = re.compile(r"\$\{?\w*\}?")
_WHOLE_VALUE, _FIRST_GROUP = ("(.*)", "(.+)"), ("$1", "${1}")
# The usual spellings of a rule that changes only the port.
_HOST_OF_ADDRESS = re.compile(
    r"\((\.[*+]|\[\^:\]\+)\)(:(\\d\+|\[0-9\]\+|[0-9]+|\.[*+])|\(\?::(\\d|\[0-9\])\+\)\?)"
)
_HOST_WITH_PORT = re.compile(r"\$(1|\{1\}):[0-9]+")
# A labelmap over these gives the names of Kubernetes keys, which never start with `_`.
_OBJECT_KEYS = re.compile(rf"{META}(pod|service|node)_(label|annotation)_\(\.[*+]\)")


class _Overreach(NamedTuple):
    """Something that an annotation does, for which its namespace needs a privilege."""

    privilege: Privilege
    # A clause on what the annotation does, and another on what to do instead.
    problem: str
    fix: str


def confine_to_own_pods(intent: Intent, privileges: AnnotationPrivileges) -> Intent:
    """Returns the intent or, if it reaches too far, one with findings and no scrapes.

    A subject with no scrapes is held, so the objects that it already has stay as they are.
    """
    if intent.convention is None or not intent.scrapes:
        return intent
    subject = intent.subject
    findings = [
        _not_allowed_finding(subject.ref, overreach, scrape.place)
        for scrape in intent.scrapes
        for overreach in _overreaches(scrape, subject)
        if not _is_granted(overreach.privilege, subject.ref, privileges)
    ]
    if findings:
        return replace(intent, scrapes=(), findings=(*intent.findings, *dict.fromkeys(findings)))
    if _is_granted("namespace_label", subject.ref, privileges):
        return intent
    return replace(
        intent, scrapes=tuple(_with_namespace_pinned(scrape, subject) for scrape in intent.scrapes)
    )


def probe_finding(intent: ProbeIntent, privileges: AnnotationPrivileges) -> Finding | None:
    """Returns a finding if an annotation would point the stack's prober at another host."""
    service = intent.subject
    is_alias = intent.is_annotation and service.spec.get("type") == "ExternalName"
    if not is_alias or _is_granted("other_hosts", service.ref, privileges):
        return None
    problem = "the Service is of type ExternalName, so the probe goes to any host that it names"
    overreach = _Overreach("other_hosts", problem, "Probe the host with a Monitor spec")
    return _not_allowed_finding(service.ref, overreach, intent.place)


def _is_granted(privilege: Privilege, subject: Ref, privileges: AnnotationPrivileges) -> bool:
    """Returns whether the settings give the subject's namespace this privilege."""
    namespaces = getattr(privileges, privilege)
    return subject.namespace in namespaces or ALL_NAMESPACES in namespaces


def _not_allowed_finding(subject: Ref, overreach: _Overreach, place: RequestPlace) -> Finding:
    setting = f"annotationPrivileges.{to_camel(overreach.privilege)}"
    return NOT_ALLOWED.finding(
        subject,
        f"the annotation reaches past its own pods: {overreach.problem}",
        f"{overreach.fix}, or add {subject.namespace} to the stack's setting `{setting}`.",
        place.locate(),
    )


def _overreaches(scrape: RequestedScrape, subject: Subject) -> Iterator[_Overreach]:
    """Yields everything that a requested scrape does beyond scraping its own pods."""
    fields = scrape.fields
    if variable := rules.RELOADER_VARIABLE.search(repr((fields, scrape.labelling))):
        problem = f"{variable[0]} is filled in from the environment of Prometheus's pod"
        yield _Overreach("prometheus_files", problem, "Remove it")
    if scrape.chart_job:
        return  # `prometheus.io/*` can ask for no other field, and its relabelings are ours.
    file_fields = ["bearerTokenFile"] if "bearerTokenFile" in fields else []
    file_fields += [name for name in _TLS_FILES if name in dig(fields, "tlsConfig")]
    for name in file_fields:
        problem = f"{name} reads one of Prometheus's own files"
        yield _Overreach("prometheus_files", problem, "Refer to a Secret")
    for name in filter(fields.get, _OTHER_HOST_FIELDS):
        problem = f"{name} has Prometheus connect to another host"
        yield _Overreach("other_hosts", problem, "Ask for it in a Monitor spec")
    # Whoever can edit a pod can already mount its namespace's Secrets. Whoever edits a
    # ServiceEntry or a Service with no selector cannot, and those can lead to any host.
    if not _has_own_pods(subject):
        for name in filter(fields.get, _SENT_SECRETS):
            problem = f"{name} sends a Secret to addresses that need not be pods"
            yield _Overreach("secrets", problem, "Ask for it in a Monitor spec")
    yield from _rerouting(monitors.relabelings(fields.get("relabelings", ())), subject)
    yield from _namespace_changes(scrape, subject)


def _rerouting(relabelings: Sequence[RelabelConfig], subject: Subject) -> Iterator[_Overreach]:
    """Yields an overreach for each relabeling that can send the scrape to another host."""
    for i, (rule, is_intact) in enumerate(_with_discovery_state(relabelings, subject)):
        if _is_object_labelmap(rule, is_intact) or _stays_on_the_pod(rule, is_intact):
            continue
        if label := next((name for name in _ROUTING_LABELS if _may_write(rule, name)), None):
            problem = f"relabelings[{i}] can set {label}, and so send the scrape elsewhere"
            yield _Overreach("other_hosts", problem, "Use the fields `port` and `scheme`")


def _namespace_changes(scrape: RequestedScrape, subject: Subject) -> Iterator[_Overreach]:
    """Yields each way in which a series may end up with another `namespace` label, or none."""
    namespace = subject.ref.namespace
    for i, is_object_labelmap in _unrestored_changes(scrape, subject):
        # `_with_namespace_pinned` makes such a labelmap safe, but must not change a label in use.
        if not is_object_labelmap or _has_other_namespace_label(subject):
            problem = f"relabelings[{i}] can change the label namespace"
            yield _Overreach("namespace_label", problem, "Leave that label as it is")
    problem = ""
    if scrape.fields.get("honorLabels"):
        problem = "honorLabels lets the scraped series name their own namespace"
    for i, rule in enumerate(monitors.relabelings(scrape.fields.get("metricRelabelings", ()))):
        if _sets_namespace(rule, namespace):
            problem = ""
        elif _may_write(rule, "namespace") or _removes(rule, "namespace"):
            problem = f"metricRelabelings[{i}] can change the label namespace"
    if problem:
        fix = f"End metricRelabelings with {{targetLabel: namespace, replacement: {namespace}}}"
        yield _Overreach("namespace_label", problem, fix)


def _unrestored_changes(scrape: RequestedScrape, subject: Subject) -> list[tuple[int, bool]]:
    """Returns the relabelings that may change `namespace`, if no later rule sets it back.

    Each is an index, and whether the rule is a labelmap of an object's labels or annotations.
    """
    changes: list[tuple[int, bool]] = []
    relabelings = monitors.relabelings(scrape.fields.get("relabelings", ()))
    for i, (rule, is_intact) in enumerate(_with_discovery_state(relabelings, subject)):
        is_restored = is_intact and _copies(rule, _NAMESPACE) and rule.target_label == "namespace"
        if is_restored or _sets_namespace(rule, subject.ref.namespace):
            changes = []
        elif _may_write(rule, "namespace") or _removes(rule, "namespace"):
            changes.append((i, _is_object_labelmap(rule, is_intact)))
    return changes


def _with_namespace_pinned(scrape: RequestedScrape, subject: Subject) -> RequestedScrape:
    """Returns the scrape with a last rule that resets `namespace`, if a labelmap may change it.

    Mapping a pod's labels is ordinary, but anyone may give a pod a label named `namespace`.
    """
    if scrape.chart_job or not _unrestored_changes(scrape, subject):
        return scrape
    last = rules.set_label("namespace", subject.ref.namespace)
    relabelings = [*scrape.fields["relabelings"], last]
    return replace(scrape, fields=scrape.fields | {"relabelings": relabelings})


def _with_discovery_state(
    relabelings: Sequence[RelabelConfig], subject: Subject
) -> Iterator[tuple[RelabelConfig, bool]]:
    """Yields each rule, and whether the `__meta_*` labels before it are a pod's, as discovered."""
    is_intact = _has_own_pods(subject)
    for rule in relabelings:
        yield rule, is_intact
        is_removed = _removes(rule, _NAMESPACE) or _removes(rule, _POD_IP)
        is_forged = not _is_object_labelmap(rule, is_intact) and _may_write_meta_label(rule)
        is_intact = is_intact and not is_removed and not is_forged


def _has_own_pods(subject: Subject) -> bool:
    """Returns whether the subject is a workload, or a Service that selects pods."""
    member = subject.members[0]
    if member.ref.kind == "Service":
        return bool(member.spec.get("selector"))
    return member.ref.kind not in kinds.EXTERNAL


def _has_other_namespace_label(subject: Subject) -> bool:
    """Returns whether the subject has a label `namespace` that names another namespace."""
    for member in subject.members:
        labels = member.labels if member.ref.kind == "Service" else workloads.pod_labels(member)
        if labels.get("namespace") not in (None, subject.ref.namespace):
            return True
    return False


def _is_object_labelmap(rule: RelabelConfig, is_intact: bool) -> bool:
    """Returns whether the rule only copies a pod's, Service's or node's labels or annotations."""
    is_labelmap = rule.action == "labelmap" and rule.replacement in _FIRST_GROUP
    return is_intact and is_labelmap and bool(_OBJECT_KEYS.fullmatch(rule.regex))


def _stays_on_the_pod(rule: RelabelConfig, is_intact: bool) -> bool:
    """Returns whether the rule sets only the scheme to a real one, or only the address's port."""
    if rule.action != "replace":
        return False
    if rule.target_label == "__scheme__":
        is_captured = rule.regex == "(https?)" and rule.replacement in _FIRST_GROUP
        return is_captured or rule.replacement in ("http", "https")
    if rule.target_label != "__address__" or not _HOST_WITH_PORT.fullmatch(rule.replacement):
        return False
    if rule.source_labels == ("__address__",):
        return bool(_HOST_OF_ADDRESS.fullmatch(rule.regex))
    return is_intact and rule.source_labels == (_POD_IP,) and rule.regex in _WHOLE_VALUE


def _copies(rule: RelabelConfig, source: str) -> bool:
    """Returns whether the rule copies the whole value of the label `source`."""
    is_whole = rule.regex in _WHOLE_VALUE and rule.replacement in _FIRST_GROUP
    return rule.action == "replace" and rule.source_labels == (source,) and is_whole


def _sets_namespace(rule: RelabelConfig, namespace: str) -> bool:
    """Returns whether the rule does nothing but set the label `namespace` to this value."""
    return rule == RelabelConfig(target_label="namespace", replacement=namespace)


def _removes(rule: RelabelConfig, label: str) -> bool:
    """Returns whether a labeldrop or labelkeep rule removes this label."""
    # A rule with a faulty regex is held later, as one that the operator rejects.
    if rule.action not in ("labeldrop", "labelkeep") or regexes.syntax_error(rule.regex):
        return False
    return bool(regexes.matcher(rule.regex)(label)) == (rule.action == "labeldrop")


def _may_write(rule: RelabelConfig, label: str) -> bool:
    """Returns whether the rule could set this label, for some target."""
    return any(
        parts == [label]
        or (len(parts) > 1 and label.startswith(parts[0]) and label.endswith(parts[-1]))
        for parts in _written_names(rule)
    )


def _may_write_meta_label(rule: RelabelConfig) -> bool:
    return any(
        parts[0].startswith(META) or (len(parts) > 1 and META.startswith(parts[0]))
        for parts in _written_names(rule)
    )


def _written_names(rule: RelabelConfig) -> list[list[str]]:
    """Returns the names that a rule may write, each cut where a captured group is filled in."""
    if rule.action in ("hashmod", "lowercase", "uppercase"):
        return [[rule.target_label]]
    if rule.action == "replace":
        return [_GROUP_REFERENCE.split(rule.target_label)]
    if rule.action != "labelmap":
        return []
    if (sources := regexes.literals(rule.regex)) is None:
        return [_GROUP_REFERENCE.split(rule.replacement)]
    capture, expand = regexes.capturer(rule.regex), regexes.expander(rule.replacement, rule.regex)
    return [[expand(groups)] for source in sources if (groups := capture(source))]
