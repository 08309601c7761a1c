"""The configuration that prometheus-operator writes for an Alertmanager.

Models `provisionAlertmanagerConfiguration`: a base, from a Secret or from one AlertmanagerConfig,
with the routes of the selected AlertmanagerConfigs put before its own.
"""

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator import alertmanagers
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource, dig
from scrapeplan.rules.alertmanager.parsing import ConfigurationPart, RefusedError, recorded_problem
from scrapeplan.rules.alertmanager.records import (
    Configuration,
    InhibitRule,
    Place,
    Problem,
    Receiver,
    Route,
)
from scrapeplan.rules.alertmanager.routing import Answer, all_hold
from scrapeplan.rules.promql.selectors import Matcher
from scrapeplan.targets.operator.rejections import references
from scrapeplan.targets.prometheus import versions

_CONFIG = "AlertmanagerConfig"
_SELECTOR = "alertmanagerConfigSelector"
_NAMESPACE_SELECTOR = "alertmanagerConfigNamespaceSelector"
_GLOBAL = "alertmanagerConfiguration"
_FIRST_WITH_UTF8 = (0, 27)
_FIRST_TO_COMPARE_ONE_SOURCE = (0, 30)
_COMPARE_BY_HAND = "Try these routes with `amtool config routes test`."


def configuration_of(alertmanager: Resource, inventory: Inventory) -> Configuration:
    """Returns an Alertmanager's routes and inhibit rules, with a gap for each unknown part."""
    spec, place = alertmanager.spec, _place(alertmanager, "spec")
    gap = _unknown(spec, place) or recorded_problem(spec, "invalid", place, "Correct it.")
    if spec.get("paused"):
        gap = Problem(place.inside("paused"), "the operator leaves it as it is", "Remove paused.")
    if gap:
        return _unknown_base(gap)
    try:
        return _with_configs(_base(alertmanager, inventory), alertmanager, inventory)
    except RefusedError as error:
        return _unknown_base(error.problem)._replace(refusal=error.problem)


def secret_of(alertmanager: Resource) -> Ref:
    """Returns the Secret that holds the base, unless `alertmanagerConfiguration` gives that."""
    _, namespace, name = alertmanager.ref
    return Ref("Secret", namespace, alertmanager.spec.get("configSecret") or f"alertmanager-{name}")


def selects(alertmanager: Resource, config: Resource, inventory: Inventory) -> Answer:
    """Returns whether an AlertmanagerConfig's routes go before the base's, provided it is valid.

    The answer is "may" if a label that decides is a placeholder, or is on an unseen Namespace.
    """
    spec, namespace = alertmanager.spec, config.ref.namespace
    if _SELECTOR not in spec or config.ref == _global_config_of(alertmanager):
        return "no"
    if _NAMESPACE_SELECTOR in spec:
        is_seen = bool(inventory.get(Ref("Namespace", "", namespace)))
        labels = inventory.namespace_labels(namespace)
        is_watched = _meets(spec[_NAMESPACE_SELECTOR], labels, has_all_labels=is_seen)
    else:
        is_watched = "yes" if namespace == alertmanager.ref.namespace else "no"
    is_labelled = _meets(spec[_SELECTOR], config.labels, "refused" not in config.spec)
    return all_hold(is_watched, is_labelled)


def _meets(selector: Json, labels: Labels, has_all_labels: bool) -> Answer:
    """Returns whether labels meet a selector, or "may" if one that it asks for is not known."""
    requirements = selectors.requirements(selector)
    decided = [
        requirement
        for requirement in requirements
        if (has_all_labels or requirement["key"] in labels)
        and not alertmanagers.PLACEHOLDER.search(labels.get(requirement["key"], ""))
    ]
    if not selectors.matches({"matchExpressions": decided}, labels):
        return "no"
    return "yes" if decided == requirements else "may"


def _base(alertmanager: Resource, inventory: Inventory) -> Configuration:
    """Returns the configuration before any AlertmanagerConfig is added. Raises RefusedError."""
    if ref := _global_config_of(alertmanager):
        config = inventory.get(ref)
        if config is None:
            place, fix = _place(alertmanager, "spec", _GLOBAL), "Name one that exists."
            if inventory.was_deleted(ref) or inventory.lists(_CONFIG, ref.namespace):
                raise RefusedError(place, f"{ref} does not exist", fix)
            return _unknown_base(Problem(place, f"{ref} is not in the input", "Add its manifest."))
        return _as_base(_part_of(config, alertmanager), inventory)
    secret = inventory.get(secret_of(alertmanager))
    if secret is None or alertmanagers.FIELD not in secret.body:
        return _without_file(alertmanager, inventory)
    kept = secret.body[alertmanagers.FIELD]
    # To merge the file, the operator loads it itself, and with the classic parser.
    allows_utf8 = _version(alertmanager) >= _FIRST_WITH_UTF8 and _SELECTOR not in alertmanager.spec
    # A place's path starts inside the file, so that it is the same however the Secret holds that.
    place = Place(secret.ref, (), lambda path: secret.locate(*kept["path"], *path))
    return _as_base(ConfigurationPart(kept, place, allows_utf8), inventory)


def _as_base(part: ConfigurationPart, inventory: Inventory) -> Configuration:
    if gap := _unknown(part.kept, part.place):
        return _unknown_base(gap)
    if fault := _first_fault(part, inventory):
        raise RefusedError(*fault)
    return Configuration(part.root(), tuple(part.inhibit_rules()))


def _without_file(alertmanager: Resource, inventory: Inventory) -> Configuration:
    """Returns the operator's default base if the file is known to be missing, and else a gap."""
    ref, key = secret_of(alertmanager), alertmanagers.FILE_KEY
    secret = inventory.get(ref)
    old = inventory.base.get(ref) if inventory.base else None
    if secret is None:
        place = _place(old) if old else _place(alertmanager, "spec", "configSecret")
        is_missing, reason, fix = inventory.was_deleted(ref), f"{ref} was deleted", "Restore it."
    else:
        # An empty Secret, or an empty value, may be waiting for a controller to fill it.
        keys = secret.body["data"]
        had_file = old is not None and alertmanagers.FIELD in old.body
        is_missing = had_file or (bool(keys) and key not in keys)
        place = _place(secret)
        reason, fix = f"{ref} has no {key}", f"Put the configuration under the key {key}."
    if is_missing and not references.may_have_maker(ref, inventory):
        root = Route(place, Receiver("null", False, place))
        return Configuration(root, defaulted=Problem(place, reason, fix))
    return _unknown_base(Problem(place, f"{key} of {ref} is not in the input", _COMPARE_BY_HAND))


def _with_configs(
    base: Configuration, alertmanager: Resource, inventory: Inventory
) -> Configuration:
    """Adds the selected AlertmanagerConfigs. Models `AddAlertmanagerConfigs`."""
    routes, inhibit_rules, skipped = list[Route](), list[InhibitRule](), list[Problem]()
    if _SELECTOR in alertmanager.spec and _CONFIG in inventory.forbidden:
        reason, fix = "the cluster did not let us list AlertmanagerConfigs", "Allow that list."
        routes.append(_gap_route(Problem(_place(alertmanager, "spec", _SELECTOR), reason, fix)))
    for config in sorted(inventory.of_kind(_CONFIG), key=lambda config: config.ref.qualified):
        if (is_selected := selects(alertmanager, config, inventory)) == "no":
            continue
        part, enforced = _part_of(config, alertmanager), _enforced(alertmanager, config)
        gap = _unknown(part.kept, part.place)
        if is_selected == "may" and not gap:
            reason = f"whether {alertmanager.ref} selects {config.ref} depends on unknown labels"
            gap = Problem(_place(config), reason, "Add its Namespace to the input.")
        if gap:
            routes.append(_gap_route(gap, enforced))
        elif fault := _first_fault(part, inventory):
            skipped.append(fault)
        else:
            inhibit_rules += [
                rule._replace(
                    source_matchers=rule.source_matchers + enforced,
                    target_matchers=rule.target_matchers + enforced,
                )
                for rule in part.inhibit_rules()
            ]
            if part.kept["route"] is not None:
                top = part.top_route()
                routes.append(top._replace(matchers=top.matchers + enforced, continues=True))
    return base._replace(
        root=base.root._replace(routes=(*routes, *base.root.routes)),
        inhibit_rules=(*base.inhibit_rules, *inhibit_rules),
        skipped=tuple(skipped),
        compares_one_source=_version(alertmanager) >= _FIRST_TO_COMPARE_ONE_SOURCE,
    )


def _first_fault(part: ConfigurationPart, inventory: Inventory) -> Problem | None:
    """Returns why a part is invalid, or refers to a Secret or a key that is not there."""
    for reference in part.kept.get("references", ()):
        path, namespace = tuple(reference["path"]), part.place.object.namespace
        if missing := references.fault(reference, path, namespace, inventory):
            return Problem(part.place.inside(*missing.path), missing.reason, missing.fix)
    return part.first_fault()


def _enforced(alertmanager: Resource, config: Resource) -> tuple[Matcher, ...]:
    """Returns the `namespace` matcher that confines an AlertmanagerConfig, if the strategy has one.

    prometheus-operator adds it to the config's top route, and to both sides of its inhibit rules.
    """
    strategy = dig(alertmanager.spec, "alertmanagerConfigMatcherStrategy").get("type")
    is_spared = strategy == "None" or (
        strategy == "OnNamespaceExceptForAlertmanagerNamespace"
        and config.ref.namespace == alertmanager.ref.namespace
    )
    return () if is_spared else (Matcher("namespace", "=", config.ref.namespace),)


def _global_config_of(alertmanager: Resource) -> Ref | None:
    named = alertmanager.spec.get(_GLOBAL)
    return Ref(_CONFIG, alertmanager.ref.namespace, named["name"] or "") if named else None


def _version(alertmanager: Resource) -> versions.Version:
    return versions.parsed(alertmanager.spec.get("version", ""))


def _part_of(config: Resource, alertmanager: Resource) -> ConfigurationPart:
    allows_utf8 = _version(alertmanager) >= _FIRST_WITH_UTF8
    return ConfigurationPart(config.spec, _place(config, "spec"), allows_utf8)


def _place(resource: Resource, *path: str | int) -> Place:
    return Place(resource.ref, path, lambda inner: resource.locate(*inner))


def _unknown(kept: Json, place: Place) -> Problem | None:
    """Returns why the inventory could not read an object's routing, if so."""
    gap = recorded_problem(kept, "unknown", place, _COMPARE_BY_HAND)
    return gap and gap._replace(reason=f"{place.object} cannot be read: {gap.reason}")


def _gap_route(gap: Problem, matchers: tuple[Matcher, ...] = ()) -> Route:
    return Route(gap.place, None, matchers, continues=True, gap=gap)


def _unknown_base(gap: Problem) -> Configuration:
    return Configuration(Route(gap.place, None, routes=(_gap_route(gap),)))
