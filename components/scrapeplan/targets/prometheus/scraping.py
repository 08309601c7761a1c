"""From a discovered target to a target: the job's defaults, relabelling, validation and the URL."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple
from urllib.parse import parse_qs

from scrapeplan.inventory.resources import Labels, Ref
from scrapeplan.parsing import durations
from scrapeplan.targets.prometheus import jobs, relabel, stable_labels, urls, versions
from scrapeplan.targets.prometheus.jobs import Job
from scrapeplan.targets.prometheus.relabel import Effect, RelabelRule
from scrapeplan.targets.prometheus.roles import DiscoveredTarget


class UrlAndLabels(NamedTuple):
    """A target's URL and all its labels.

    For a stand-in they hold synthetic values: compare them, but never show them.
    """

    url: str
    labels: Labels

    @property
    def authority(self) -> str:
        """Returns the host and the port, as the URL has them."""
        return self.url.partition("//")[2].partition("/")[0]


@dataclass(frozen=True, slots=True)
class Target:
    """One endpoint that Prometheus scrapes, after relabelling.

    A stand-in's target has no `url` or `pod`, and lacks the labels that differ from pod to pod.
    """

    pool: str
    object: Ref
    scheme: str
    port: int
    path: str
    url: str | None
    labels: Labels
    server: Ref | None
    monitor: Ref
    pod: Ref | None
    service: Ref | None
    interval: str
    timeout: str
    # The server's shards that scrape the target. For a stand-in they follow from a synthetic
    # address.
    shards: tuple[int, ...]
    job: Job = field(compare=False, repr=False)
    whole: UrlAndLabels = field(compare=False, repr=False)

    @property
    def is_unlisted(self) -> bool:
        """Returns whether it stands for all the targets of a job, which cannot be listed."""
        return not self.whole.url

    @property
    def host(self) -> str:
        """Returns the IP or host name in the URL, or "" for a stand-in."""
        authority = self.whole.authority if self.url else ""
        return authority.removesuffix(f":{self.port}").strip("[]")

    @property
    def params(self) -> Mapping[str, Sequence[str]]:
        """Returns the URL's parameters, less those that a relabeling takes from a pod."""
        if not (query := self.whole.url.partition("?")[2]):
            return self.job.params
        params, job = parse_qs(query, keep_blank_values=True), self.job
        if self.url and not self.pod:
            return params
        return {
            name: values
            for name, values in params.items()
            if values[0] in job.params.get(name, ())
            or any(rule.replacement == values[0] for rule in job.rules)
        }

    @property
    def probed(self) -> str:
        """Returns what a prober is asked about, or "" for a target that is scraped itself.

        Other jobs probe as a Probe does, by relabelling what they discover into `?target=`, or
        they scrape the prober's own pods with that parameter written out.
        """
        return self.params.get("target", [""])[0] if "target=" in self.whole.url else ""


class Trace(NamedTuple):
    """A discovered target's labels before relabelling, and what each rule then did."""

    labels: Labels
    effects: Sequence[Effect]
    # Why Prometheus refuses a discovered target that every rule kept.
    invalid: str | None


class SyncResult(NamedTuple):
    targets: list[Target]
    # Of the rules that dropped a discovered target, the one that comes last.
    last_drop: RelabelRule | None
    invalid: str | None
    # The rules that dropped a stand-in.
    dropped_stand_ins: set[RelabelRule]


class Scraper:
    """One job of one server, ready to run on discovered targets."""

    def __init__(self, job: Job, server: Ref | None, monitor: Ref) -> None:
        self._job, self._server, self._monitor = job, server, monitor
        self._defaults = {
            "job": job.name,
            "__scheme__": job.scheme,
            "__metrics_path__": job.path,
            "__scrape_interval__": job.interval,
            "__scrape_timeout__": job.timeout,
            **{
                f"__param_{key}": values[0]
                for key, values in job.params.items()
                if values and values[0]
            },
        }
        # The rules before the first mention of the shard run once for all shards.
        mentions = (i for i, rule in enumerate(job.rules) if _mentions_shard(rule))
        self._fork = next(mentions, len(job.rules))
        self._common = relabel.program(job.rules[: self._fork], job.version)
        self._per_shard = [
            relabel.program(_in_shard(job.rules[self._fork :], shard), job.version)
            for shard in range(job.shards)
        ]

    def sync(self, discovered: Iterable[DiscoveredTarget]) -> SyncResult:
        """Returns the targets that relabelling keeps, each once, as `scrapePool.Sync` does."""
        kept: dict[object, tuple[DiscoveredTarget, dict[str, str], set[int]]] = {}
        last_drop, invalid, dropped_stand_ins = -1, None, set()
        for candidate in discovered:
            for shard, labels, drop in self._relabelled(candidate):
                if drop is not None:
                    last_drop = max(last_drop, drop)
                    if candidate.pod and candidate.pod.twin:
                        dropped_stand_ins.add(self._job.rules[drop])
                elif problem := _problem(labels):
                    invalid = invalid or problem
                else:
                    final = self._finished(labels)
                    # Targets of a pool that agree on every label, even hidden ones, are one.
                    identity = frozenset(final.items())
                    kept.setdefault(identity, (candidate, final, set()))[2].add(shard)
        targets = [self._target(*entry) for entry in kept.values()]
        rule = self._job.rules[last_drop] if last_drop >= 0 else None
        return SyncResult(targets, rule, invalid, dropped_stand_ins)

    def trace(self, candidate: DiscoveredTarget) -> Trace:
        """Returns what each rule did, in the shard that keeps the target or else in the first."""
        runs = list(self._relabelled(candidate))
        shard, after, drop = next((run for run in runs if run[2] is None), runs[0])
        before = self._initial_labels(candidate)
        effects = relabel.effects(_in_shard(self._job.rules, shard), before, self._job.version)
        invalid = _problem(after) if drop is None else None
        return Trace(dict(sorted(before.items())), tuple(effects), invalid)

    def _initial_labels(self, candidate: DiscoveredTarget) -> dict[str, str]:
        """Returns the labels before relabelling, as `PopulateDiscoveredLabels` does."""
        labels = self._defaults.copy()
        for layer in candidate.layers:
            labels.update(layer)
        if candidate.address:
            labels["__address__"] = candidate.address
        return labels

    def _relabelled(
        self, candidate: DiscoveredTarget
    ) -> Iterator[tuple[int, dict[str, str], int | None]]:
        """Yields each shard's number, its labels, and the index of the rule that drops them."""
        labels = self._initial_labels(candidate)
        if (drop := self._common(labels)) is not None:
            yield 0, labels, drop
            return
        for shard, program in enumerate(self._per_shard):
            own = labels if self._job.shards == 1 else labels.copy()
            drop = program(own)
            yield shard, own, drop if drop is None else self._fork + drop

    def _finished(self, labels: Labels) -> dict[str, str]:
        """Returns the labels as Prometheus's `PopulateLabels` leaves them after relabelling."""
        final = {name: value for name, value in labels.items() if name[:7] != "__meta_"}
        address = final.get("__address__", "")
        if self._job.version < versions.THREE:
            address = final["__address__"] = urls.with_port(address, final.get("__scheme__", ""))
        final.setdefault("instance", address)
        return final

    def _target(self, candidate: DiscoveredTarget, final: Labels, shards: set[int]) -> Target:
        """Returns the target for these final labels. A stand-in keeps only its stable labels."""
        pod, scheme = candidate.pod, final.get("__scheme__", "")
        visible = sorted([item for item in final.items() if item[0][:2] != "__"])
        whole = UrlAndLabels(urls.of(final, self._job.params), dict(visible))
        if pod and pod.twin:
            other = stable_labels.labels(self._initial_labels(candidate), pod.resource, pod.twin)
            self._twin_program(other)
            other = self._finished(other)
            visible = [(name, value) for name, value in visible if other.get(name) == value]
        is_real = pod is None or pod.twin is None
        return Target(
            pool=self._job.name,
            object=candidate.object,
            scheme=scheme,
            port=urls.port(final["__address__"], scheme),
            path=urls.rooted(final.get("__metrics_path__", "")),
            url=whole.url if is_real else None,
            labels=whole.labels if is_real else dict(visible),
            server=self._server,
            monitor=self._monitor,
            pod=pod.ref if pod and is_real else None,
            service=candidate.service,
            interval=final["__scrape_interval__"],
            timeout=final["__scrape_timeout__"],
            shards=tuple(sorted(shards)),
            job=self._job,
            whole=whole,
        )

    @cached_property
    def _twin_program(self) -> relabel.Program:
        """Returns the job's rules as they are run on a stand-in's second pod."""
        return relabel.program(stable_labels.rules(self._job.rules), self._job.version)


def _mentions_shard(rule: RelabelRule) -> bool:
    return jobs.SHARD in rule.regex or jobs.SHARD in rule.replacement


def _in_shard(rules: Sequence[RelabelRule], shard: int) -> list[RelabelRule]:
    """Returns the rules with this shard's number in place of `$(SHARD)`."""
    return [
        _with_shard_number(rule, str(shard)) if _mentions_shard(rule) else rule for rule in rules
    ]


@cache
def _with_shard_number(rule: RelabelRule, shard: str) -> RelabelRule:
    regex, replacement = (
        text.replace(jobs.SHARD, shard) for text in (rule.regex, rule.replacement)
    )
    return rule._replace(regex=regex, replacement=replacement)


def _problem(labels: Labels) -> str | None:
    """Returns why the target cannot be scraped, or None. Models Prometheus's `PopulateLabels`."""
    address = labels.get("__address__")
    if not address:
        return "it has no address"
    if address.startswith(":"):
        # Prometheus lists such a target, but its scrapes never reach the pod.
        return f'its address "{address}" has no host, and so leads to Prometheus itself'
    if "/" in address:
        return f'its address "{address}" is more than a host and a port'
    interval, timeout = labels.get("__scrape_interval__", ""), labels.get("__scrape_timeout__", "")
    interval_ms, timeout_ms = durations.milliseconds(interval), durations.milliseconds(timeout)
    if not interval_ms:
        return f'its interval "{interval}" is not a duration above 0'
    if not timeout_ms:
        return f'its timeout "{timeout}" is not a duration above 0'
    if timeout_ms > interval_ms:
        return f"its timeout of {timeout} is longer than its interval of {interval}"
    return None
