"""The routes and inhibit rules of one configuration, from what the inventory keeps of it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from scrapeplan.inventory.resources import Json
from scrapeplan.parsing import durations, regexes
from scrapeplan.rules.alertmanager import matchers
from scrapeplan.rules.alertmanager.records import InhibitRule, Place, Problem, Receiver, Route
from scrapeplan.rules.promql.selectors import Matcher, quoted
from scrapeplan.targets.prometheus.versions import is_legacy_name

_INTERVAL_FIELDS = ("mute_time_intervals", "active_time_intervals")
_NOT_ON_ROOT = ("match", "match_re", "matchers", "continue", *_INTERVAL_FIELDS)


class RefusedError(Exception):
    """The operator or Alertmanager refuses the whole configuration."""

    def __init__(self, place: Place, reason: str, fix: str = "Correct it.") -> None:
        super().__init__(reason)
        self.problem = Problem(place, reason, fix)


def recorded_problem(kept: Json, state: str, place: Place, fix: str) -> Problem | None:
    """Returns why the inventory has recorded a configuration as `invalid` or `unknown`, if so."""
    record = kept.get(state)
    return Problem(place.inside(*record["path"]), record["reason"], fix) if record else None


@dataclass(frozen=True)
class ConfigurationPart:
    """A Secret's configuration file or an AlertmanagerConfig, as the inventory keeps it."""

    kept: Json
    place: Place
    # Whether a matcher's label may have any name, and not only one that Prometheus 2 takes.
    allows_utf8: bool

    @property
    def is_file(self) -> bool:
        return self.place.object.kind == "Secret"

    def first_fault(self) -> Problem | None:
        """Returns what `ValidateAlertmanagerConfig` and Alertmanager itself would both refuse."""
        if invalid := recorded_problem(self.kept, "invalid", self.place, "Correct it."):
            return invalid
        if twice := _repeated(receiver["name"] for receiver in self.kept["receivers"]):
            reason = f"two receivers are named {twice}"
            return Problem(self.place.inside("receivers"), reason, "Rename one of them.")
        route, place = self.kept["route"], self.place.inside("route")
        if route is not None and not route.get("receiver"):
            return Problem(place, "the top route has no receiver", "Give it one.")
        return next(self._route_faults(route or {}, place), None)

    def root(self) -> Route:
        """Returns the top route as the root of the whole tree. Raises RefusedError."""
        route, place = self.kept["route"], self.place.inside("route")
        if route is None:
            raise RefusedError(place, "there is no root route", "Add one.")
        if field := next(filter(route.get, _NOT_ON_ROOT), None):
            raise RefusedError(place, f"the root route has {field}", "Move it to a child route.")
        return self.top_route()

    def top_route(self) -> Route:
        """Returns the top route with all below it. Raises RefusedError."""
        if twice := _repeated(self.kept["time_intervals"]):
            raise RefusedError(self.place, f"two time intervals are named {twice}", "Rename one.")
        return self._route(self.kept["route"], self.place.inside("route"), None)

    def inhibit_rules(self) -> Iterator[InhibitRule]:
        """Yields the inhibit rules. Raises RefusedError."""
        for i, rule in enumerate(self.kept["inhibit_rules"]):
            place = self.place.inside("inhibit_rules" if self.is_file else "inhibitRules", i)
            self._require_label_names(rule.get("equal", ()), place, self.allows_utf8)
            source, target = (self._matchers(rule, place, side) for side in ("source_", "target_"))
            yield InhibitRule(place, source, target, tuple(rule.get("equal", ())))

    @cached_property
    def _receivers(self) -> dict[str, Receiver]:
        """The receivers, by the names that this part's routes give them."""
        prefix = "" if self.is_file else f"{self.place.object.qualified}/"
        return {
            receiver["name"]: Receiver(
                prefix + receiver["name"], receiver["notifies"], self.place.inside("receivers", i)
            )
            for i, receiver in enumerate(self.kept["receivers"])
        }

    def _route_faults(self, route: Json, place: Place) -> Iterator[Problem]:
        if (name := route.get("receiver")) and name not in self._receivers:
            fix = "Add it to the receivers, or name one of those."
            yield Problem(place.inside("receiver"), f"no receiver is named {quoted(name)}", fix)
        for name in (name for field in _INTERVAL_FIELDS for name in route.get(field, ())):
            if name not in self.kept["time_intervals"]:
                yield Problem(place, f"no time interval is named {quoted(name)}", "Define it.")
        group_by = route.get("group_by", ())
        if _repeated(group_by) or ("..." in group_by and len(group_by) > 1):
            yield Problem(
                place, "a route groups by a label twice", "List each once, or only `...`."
            )
        for i, child in enumerate(route.get("routes", ())):
            yield from self._route_faults(child, place.inside("routes", i))

    def _route(self, route: Json, place: Place, inherited: Receiver | None) -> Route:
        grouped = [label for label in route.get("group_by", ()) if label != "..."]
        self._require_label_names(grouped, place, self.allows_utf8)
        for field in filter(route.get, ("group_wait", "group_interval", "repeat_interval")):
            length = durations.milliseconds(route[field])
            # The operator leaves an AlertmanagerConfig's zero out of the file.
            if length is None or (length == 0 and self.is_file and field != "group_wait"):
                raise RefusedError(place, f"{field} is not a valid duration", "Write one like 5m.")
        receiver = self._receivers[route["receiver"]] if route.get("receiver") else inherited
        children = enumerate(route["routes"])
        return Route(
            place,
            receiver,
            self._matchers(route, place),
            tuple(self._route(child, place.inside("routes", i), receiver) for i, child in children),
            route.get("continue", False),
            _muted_times(route),
        )

    def _matchers(self, fields: Json, place: Place, prefix: str = "") -> tuple[Matcher, ...]:
        """Returns the matchers of all three syntaxes, from the fields with this prefix."""
        equal, regex = fields.get(f"{prefix}match", {}), fields.get(f"{prefix}match_re", {})
        self._require_label_names([*equal, *regex], place, allows_utf8=False)
        found = [Matcher(label, "=", value) for label, value in equal.items()]
        found += [Matcher(label, "=~", value) for label, value in regex.items()]
        for text in fields.get(f"{prefix}matchers", ()):
            if (parsed := matchers.parse(text, self.allows_utf8)) is None:
                fix = 'Write it as label="value", with only letters, digits and _ in the label.'
                raise RefusedError(place, "a matcher is malformed", fix)
            found += parsed
        for matcher in found:
            if "~" in matcher.operator and regexes.syntax_error(matcher.value):
                raise RefusedError(place, f"the regex for {matcher.label} is not valid")
        return tuple(found)

    @staticmethod
    def _require_label_names(labels: Iterable[str], place: Place, allows_utf8: bool) -> None:
        if not all(map(bool if allows_utf8 else is_legacy_name, labels)):
            fix = "Use only letters, digits and _ in it."
            raise RefusedError(place, "a label's name is not valid", fix)


def _muted_times(route: Json) -> tuple[str, ...]:
    """Returns when a route is muted: during each mute interval, and outside all active ones."""
    muted = [f"during {quoted(name)}" for name in route.get("mute_time_intervals", ())]
    active = ", ".join(sorted(map(quoted, route.get("active_time_intervals", ()))))
    return (*muted, f"outside {active}") if active else tuple(muted)


def _repeated(names: Iterable[str]) -> str | None:
    """Returns a name that occurs more than once, in quotes."""
    return next((quoted(name) for name, count in Counter(names).items() if count > 1), None)
