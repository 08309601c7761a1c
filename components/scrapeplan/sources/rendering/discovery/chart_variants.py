"""The values with which a chart is reviewed besides its defaults.

These are each `ci/*-values.yaml`, which chart-testing installs, and values that switch on each
monitor that is off by default, and the chart's rules.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from typing import NamedTuple

from scrapeplan.inventory.index import Unread
from scrapeplan.inventory.resources import Json, Location
from scrapeplan.settings import Source
from scrapeplan.sources.rendering import listing
from scrapeplan.sources.rendering.outputs import ChartVariant, Output, chart_setting
from scrapeplan.sources.rendering.records import (
    BrokenError,
    RenderError,
    leaves,
    value_at,
    with_value,
)

_MONITOR_KIND = re.compile(r"""(?m)^[ -]*kind: *["']?(ServiceMonitor|PodMonitor|Probe)\b""")
_RULE_KIND = re.compile(r"""(?m)^[ -]*kind: *["']?(PrometheusRule)\b""")
_CI_VALUES = re.compile(r"ci/[^/]*values\.ya?ml")
_ACTION = re.compile(r"(?s)\{\{-?\s*(else if|if|with|range|define|block|end)\b(.*?)\}\}")
_BLOCK_EDGE = re.compile(r"\{\{-?\s*(if|else|with|range|end)\b")
_VALUE = re.compile(r"(not[\s(]+)?\$?\w*\.Values((?:\.\w+)+)")
_SWITCH_KEYS = ("enabled", "enable", "create")
# A template line that adds nothing to the output.
_IDLE_LINE = re.compile(r"\s*(#.*|\{\{-?\s*(end|/\*.*\*/)\s*-?\}\})?\s*")
_PROBE = '{{ fail "reached" }}'
# Each costs a run of Helm for each variant, so a rewritten template is only sampled.
_MOST_PROBES = 8

# The keys that lead to a value, such as ("metrics", "enabled").
_Switch = tuple[str, ...]


class Sides(NamedTuple):
    """What one chart renders to in the base and in the working tree."""

    base: Output
    head: Output

    @property
    def renders(self) -> bool:
        """Whether Helm accepts the values on at least one side."""
        return any(not output.rendering.unrendered for output in self)

    @property
    def lacks_a_dependency(self) -> bool:
        """Whether it fails for a reason, such as a failed download, that no values would fix."""
        failures = [part for output in self for part in output.rendering.unrendered]
        return any(not isinstance(part.error, BrokenError) for part in failures)


class Variants(NamedTuple):
    # By a name such as "ci/tls-values.yaml" or "metrics.enabled=true".
    sources: dict[str, ChartVariant]
    # Edits to a monitor's template that have no effect with any of the values.
    unjudged: list[Unread]


def find(source: Source, render: Callable[[Source], Sides]) -> Variants:
    """Returns the variants of a chart that both sides have, but for those that neither renders."""
    defaults = render(source)
    if defaults.lacks_a_dependency:
        return Variants({}, [])
    start = ChartVariant.model_construct(**dict(source))
    variants = {
        posixpath.relpath(path, source.target): start.model_copy(update={"values": (path,)})
        for path in _ci_files(source.target, defaults)
    }
    variants = {name: variant for name, variant in variants.items() if render(variant).renders}
    # A chart with required values renders only on top of some that give them.
    start = start if defaults.renders else next(iter(variants.values()), start)
    for switches in _switch_sets(source.target, defaults):
        variant = start.model_copy(update={"overrides": _switched_on(switches)})
        if render(variant).renders:
            variants[",".join(f"{'.'.join(switch)}=true" for switch in switches)] = variant
    if not (variants or defaults.renders):
        return Variants({}, [])
    bases = [render(variant).base for variant in (source, *variants.values())]
    return Variants(variants, list(_unreached_edits(source.target, defaults, bases)))


def _ci_files(chart: str, sides: Sides) -> list[str]:
    """Returns the chart's `ci/*values.yaml` files that both sides have.

    A file that only one side has is a test that was added or dropped, and no change.
    """
    shared = sides.base.repository.used & sides.head.repository.used
    return sorted(path for path in shared if _CI_VALUES.fullmatch(posixpath.relpath(path, chart)))


def _templates_of(kinds: re.Pattern[str], chart: str, output: Output) -> dict[str, str]:
    """Returns the text of each of the chart's own templates that makes these kinds, by its path."""
    paths = sorted(output.repository.used)
    own = (path for path in paths if posixpath.relpath(path, chart).startswith("templates/"))
    texts = {path: listing.text_of(output.repository, path) for path in own}
    return {path: text for path, text in texts.items() if kinds.search(text)}


def _switch_sets(chart: str, sides: Sides) -> list[tuple[_Switch, ...]]:
    """Returns the values to set to true, for each variant.

    Each monitor is switched on alone, so that a PodMonitor cannot hide a broken ServiceMonitor.
    The rules are switched on with all the monitors, whose series they read.
    """
    monitors, rules = (_switches_of(kinds, chart, sides) for kinds in (_MONITOR_KIND, _RULE_KIND))
    everything = tuple(sorted({switch for switches in monitors + rules for switch in switches}))
    return monitors if not rules or everything in monitors else [*monitors, everything]


def _switches_of(kinds: re.Pattern[str], chart: str, sides: Sides) -> list[tuple[_Switch, ...]]:
    """Returns the values that switch on each such object that either side has off by default."""
    switch_sets = set[tuple[_Switch, ...]]()
    for output in sides:
        defaults: Json = {}
        with suppress(RenderError):
            defaults = output.repository.tracked().mapping(
                posixpath.normpath(f"{chart}/values.yaml")
            )
        for template in _templates_of(kinds, chart, output).values():
            for kind in kinds.finditer(template):
                tested = list(_tested_values(template[: kind.start()]))
                # A condition may also lie in a helper or a variable, which are not followed.
                is_plain = any(isinstance(value_at(defaults, keys), bool) for keys in tested)
                named = () if is_plain else _named_after(kind[1], defaults)
                switch_sets.add(_disabled_switches([*tested, *named], defaults))
    return sorted(switch_sets - {()})


def _tested_values(template: str) -> Iterator[_Switch]:
    """Yields the values that the blocks still open at the end of the text want to be true."""
    conditions: list[str] = []
    for keyword, condition in _ACTION.findall(template):
        if keyword in ("end", "else if"):
            del conditions[-1:]
        if keyword != "end":
            conditions.append(condition)
    for negation, keys in _VALUE.findall(" ".join(conditions)):
        if not negation:
            yield tuple(keys.split(".")[1:])


def _named_after(kind: str, defaults: Json) -> Iterator[_Switch]:
    """Yields the switches such as `metrics.serviceMonitor.enabled`, for a kind of object."""
    for path, _ in leaves(defaults):
        keys = tuple(map(str, path))
        subject = keys[:-1] if keys and keys[-1] in _SWITCH_KEYS else keys
        if subject and subject[-1].lower() in (kind.lower(), "monitor"):
            yield keys


def _disabled_switches(switches: Sequence[_Switch], defaults: Json) -> tuple[_Switch, ...]:
    """Returns the switches that are off, with those of the sections above and of their Service."""
    off = {keys for keys in switches if keys[-1] in _SWITCH_KEYS and not value_at(defaults, keys)}
    off |= {keys for keys in switches if value_at(defaults, keys) is False}
    sections = {keys[:length] for keys in off for length in range(1, len(keys))}
    above = [(*keys, *rest) for keys in sections for rest in (["enabled"], ["service", "enabled"])]
    return tuple(sorted(off | {keys for keys in above if value_at(defaults, keys) is False}))


def _switched_on(switches: Sequence[_Switch]) -> str:
    """Returns Helm values, as JSON, that set each switch to true."""
    values: Json = {}
    for switch in switches:
        values = with_value(values, switch, True)
    return json.dumps(values)


def _unreached_edits(chart: str, sides: Sides, bases: Sequence[Output]) -> Iterator[Unread]:
    """Yields a record for each monitor's template with an edited line that no variant reaches.

    Such a line is in a block like `with .Values.relabelings`. Lines that were only added are
    taken for a new option, which nobody uses yet.
    """
    for path, old_text in _templates_of(_MONITOR_KIND, chart, sides.base).items():
        new_text = listing.text_of(sides.head.repository, path)
        old_lines = old_text.split("\n")
        working = [
            base for base in bases if any(obj.file == path for obj in base.rendering.objects)
        ]
        for index, new_line in _edited_lines(old_lines, new_text.split("\n"))[:_MOST_PROBES]:
            probed = [*old_lines[: index + 1], _PROBE, *old_lines[index + 1 :]]
            content = "\n".join(probed).encode()
            if not any(base.with_file(path, content).unrendered for base in working):
                location = Location(sides.head.repository.name_of(path), new_line)
                reason = (
                    "this part of a monitor's template changed, and none of the values that the "
                    "chart was rendered with reach it"
                )
                yield Unread(location, reason, setting=chart_setting(chart))
                break


def _edited_lines(old_lines: list[str], new_lines: list[str]) -> list[tuple[int, int]]:
    """Returns the index of each replaced or deleted line, with its line number in the new text.

    Of the edited lines in one block of the template, only the first is returned.
    """
    edited = []
    matcher = SequenceMatcher(None, old_lines, new_lines, autojunk=False)
    for action, start, end, new_start, _ in matcher.get_opcodes():
        if action == "equal":
            continue
        is_covered = False
        for index in range(start, end):
            is_covered &= not _BLOCK_EDGE.search(old_lines[index])
            if not (is_covered or _IDLE_LINE.fullmatch(old_lines[index])):
                edited.append((index, min(new_start + 1, len(new_lines))))
                is_covered = True
    return edited
