"""What decides where an Alertmanager sends an alert: routes, receivers and inhibit rules."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from scrapeplan.inventory.resources import FieldPath, Location, Ref
from scrapeplan.rules.promql.selectors import Matcher


@dataclass(frozen=True, slots=True)
class Place:
    """A field of a Secret's configuration, of an AlertmanagerConfig or of an Alertmanager."""

    object: Ref
    path: FieldPath
    location_of: Callable[[FieldPath], Location] = field(compare=False, repr=False)

    def inside(self, *path: str | int) -> "Place":
        return Place(self.object, self.path + path, self.location_of)

    def locate(self) -> Location:
        """Returns the field's file and line. They are looked up on demand, as that is slow."""
        return self.location_of(self.path)


class Problem(NamedTuple):
    """Why a part of the configuration is unknown, skipped or refused."""

    place: Place
    # A clause, with no capital or full stop.
    reason: str
    # A sentence.
    fix: str


class Receiver(NamedTuple):
    # An AlertmanagerConfig's receiver is called `namespace/name/receiver`.
    name: str
    # False for a receiver with no integration, such as the usual "null".
    notifies: bool
    place: Place


class Route(NamedTuple):
    place: Place
    # Its own or, failing that, its parent's. None if it is not known.
    receiver: Receiver | None
    # These include the `namespace` matcher that the operator adds.
    matchers: tuple[Matcher, ...] = ()
    routes: tuple["Route", ...] = ()
    continues: bool = False
    # When it is muted, such as `during "nights"` or `outside "workdays"`.
    muted_times: tuple[str, ...] = ()
    # Set if this stands for routes that the input does not show.
    gap: Problem | None = None


class InhibitRule(NamedTuple):
    place: Place
    source_matchers: tuple[Matcher, ...]
    target_matchers: tuple[Matcher, ...]
    equal: tuple[str, ...]


class Configuration(NamedTuple):
    """The configuration that the operator writes for one Alertmanager."""

    root: Route
    inhibit_rules: tuple[InhibitRule, ...] = ()
    # The AlertmanagerConfigs that are selected, and that the operator skips as invalid.
    skipped: tuple[Problem, ...] = ()
    # Why the operator uses its default base, whose only receiver notifies nobody.
    defaulted: Problem | None = None
    # Why the whole is refused. The pods then keep what they last loaded, so `root` is a gap.
    refusal: Problem | None = None
    # From 0.30, Alertmanager may compare an alert with only one of a rule's sources. An alert that
    # matches both sides is a source itself, so whether it is inhibited then depends on timing.
    compares_one_source: bool = False

    def all_routes(self) -> Iterator[Route]:
        """Yields the root route, and every route below it."""
        pending = [self.root]
        while pending:
            yield (route := pending.pop())
            pending += route.routes
