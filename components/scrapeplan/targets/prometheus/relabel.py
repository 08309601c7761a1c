"""Relabelling, as Prometheus does it. A missing label reads as empty; writing empty deletes."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Literal, NamedTuple

from scrapeplan.inventory.resources import Labels
from scrapeplan.parsing import regexes
from scrapeplan.targets.prometheus import versions
from scrapeplan.targets.prometheus.versions import Version

Step = Literal[
    "selector",
    "port",
    "running",
    "operator",
    "scrape-class",
    "relabeling",
    "sharding",
    "remote-write",
]
FILTERS = frozenset({"keep", "drop", "keepequal", "dropequal"})

_Labels = dict[str, str]
# Changes the labels in place, and returns something truthy if it drops the target.
_Action = Callable[[_Labels], object]
Program = Callable[[_Labels], int | None]


class RelabelRule(NamedTuple):
    """A rule that `rejections` has found no fault in, with Prometheus's defaults."""

    action: str = "replace"
    source_labels: tuple[str, ...] = ()
    regex: str = "(.*)"
    target_label: str = ""
    replacement: str = "$1"
    separator: str = ";"
    modulus: int = 0
    # The rule's purpose and, for a rule that a user wrote, its index in the user's list.
    step: Step = "relabeling"
    position: int | None = None


class Effect(NamedTuple):
    """What one rule did. `value` is its joined source labels."""

    rule: RelabelRule
    value: str
    written: Labels
    removed: tuple[str, ...]
    dropped: bool


def program(rules: Iterable[RelabelRule], version: Version) -> Program:
    """Returns a function that relabels in place, as Prometheus's `relabel.ProcessBuilder` does.

    That function returns the index of the rule that drops the target, or None.
    """
    actions = [(index, _action(rule, version)) for index, rule in enumerate(rules)]

    def run(labels: _Labels) -> int | None:
        for index, action in actions:
            if action(labels):
                return index
        return None

    return run


def effects(rules: Iterable[RelabelRule], labels: Labels, version: Version) -> Iterator[Effect]:
    """Yields the effect of each rule, up to the one that drops the target."""
    after = dict(labels)
    for rule in rules:
        before = dict(after)
        dropped = bool(_action(rule, version)(after))
        written = {name: value for name, value in after.items() if before.get(name) != value}
        removed = tuple(sorted(before.keys() - after.keys()))
        yield Effect(rule, source_value(rule, before), written, removed, dropped)
        if dropped:
            return


def source_value(rule: RelabelRule, labels: Labels) -> str:
    """Returns the rule's source labels' values, joined by its separator."""
    return rule.separator.join([labels.get(name, "") for name in rule.source_labels])


@cache
def _action(rule: RelabelRule, version: Version) -> _Action:
    """Returns one rule as a function. Models `relabel.relabel`."""
    read, target = _reader(rule), rule.target_label
    match rule.action:
        case "replace":
            return _replace_action(rule, version)
        case "keep":
            keeps = regexes.matcher(rule.regex)
            return lambda labels: not keeps(read(labels))
        case "drop":
            drops = regexes.matcher(rule.regex)
            return lambda labels: drops(read(labels))
        case "keepequal":
            return lambda labels: read(labels) != labels.get(target, "")
        case "dropequal":
            return lambda labels: read(labels) == labels.get(target, "")
        case "lowercase":
            return lambda labels: _write(labels, target, _recased(read(labels), str.lower))
        case "uppercase":
            return lambda labels: _write(labels, target, _recased(read(labels), str.upper))
        case "hashmod":
            return lambda labels: _write(labels, target, _hashmod(read(labels), rule.modulus))
        case "labelmap":
            return _labelmap_action(rule)
        case _:
            return _label_filter_action(rule.regex, keep=rule.action == "labelkeep")


def _reader(rule: RelabelRule) -> Callable[[_Labels], str]:
    """Returns `source_value` for one rule, unrolled for one and two source labels."""
    separator = rule.separator
    match rule.source_labels:
        case (name,):
            return lambda labels: labels.get(name, "")
        case (first, second):
            return lambda labels: f"{labels.get(first, '')}{separator}{labels.get(second, '')}"
        case _:
            return lambda labels: source_value(rule, labels)


def _replace_action(rule: RelabelRule, version: Version) -> _Action:
    read, target, replacement = _reader(rule), rule.target_label, rule.replacement
    if rule.regex == "(.*)" and "$" not in target:
        if replacement in ("$1", "${1}") and len(rule.source_labels) == 1:
            return _copy(rule.source_labels[0], target)
        if "$" not in replacement:
            return lambda labels: _write(labels, target, replacement)
    capture = regexes.capturer(rule.regex)
    name_of = regexes.expander(target, rule.regex)
    value_of = regexes.expander(replacement, rule.regex)

    def replace(labels: _Labels) -> None:
        groups = capture(read(labels))
        if groups and versions.is_label_name(name := name_of(groups), version):
            _write(labels, name, value_of(groups))

    return replace


def _copy(source: str, target: str) -> _Action:
    """Returns an action that copies a label: a fast path for half of the operator's rules."""

    def copy(labels: _Labels) -> None:
        if source in labels:
            labels[target] = labels[source]
        else:
            labels.pop(target, None)

    return copy


def _labelmap_action(rule: RelabelRule) -> _Action:
    capture = regexes.capturer(rule.regex)
    name_of = regexes.expander(rule.replacement, rule.regex)

    @cache
    def renamed(name: str) -> str:
        groups = capture(name)
        return name_of(groups) if groups else ""

    def labelmap(labels: _Labels) -> None:
        # Where two names map to one, Prometheus picks either. Sorting keeps our pick stable.
        labels.update({renamed(name): labels[name] for name in sorted(filter(renamed, labels))})

    return labelmap


def _label_filter_action(regex: str, keep: bool) -> _Action:
    """Returns the action of a `labelkeep` rule, or of a `labeldrop` rule if `keep` is False."""
    matches = regexes.matcher(regex)

    def remove(labels: _Labels) -> None:
        for name in [name for name in labels if bool(matches(name)) != keep]:
            del labels[name]

    return remove


def _write(labels: _Labels, name: str, value: str) -> None:
    """Sets a label, or removes it if the value is empty."""
    if value:
        labels[name] = value
    else:
        labels.pop(name, None)


def _hashmod(value: str, modulus: int) -> str:
    if modulus == 1:
        return "0"
    digest = hashlib.md5(regexes.encoded(value), usedforsecurity=False).digest()
    return str(int.from_bytes(digest[8:]) % modulus)


def _recased(text: str, convert: Callable[[str], str]) -> str:
    """Returns the text in another case, letter by letter as in Go: `ß` has no upper case there."""
    if text.isascii():
        return convert(text)
    letters = text.replace("İ", "I") if convert is str.lower else text
    return "".join(new if len(new := convert(letter)) == 1 else letter for letter in letters)
