"""Ways to grant a service account its rights, and where each lets it discover endpoints."""

from tests.checks.worlds import DISCOVERY, binding, role

HERE, EVERYWHERE, NOWHERE = (True, False), (True, True), (False, False)


def cases(ns):
    """Each case has an account of its own, in the namespace `<ns>-<case>`."""

    def case(name, reach, rules=(DISCOVERY,), subject=None, role_in=ns, bound_in=ns, **fields):
        home = f"{ns}-{name}"
        subject = subject or {"kind": "ServiceAccount", "name": "prom", "namespace": "{}"}
        subjects = [{key: value.format(home) for key, value in subject.items()}]
        kind = "Role" if role_in else "ClusterRole"
        objects = [role(home, role_in, rules, **fields), binding(home, bound_in, subjects, kind)]
        return name, (home, objects, reach)

    gathering = {"clusterRoleSelectors": [{"matchLabels": {"part-of": ns}}]}
    found = dict(
        [
            case("role", HERE),
            case("cluster-role-bound-here", HERE, role_in=None),
            case("cluster-role", EVERYWHERE, role_in=None, bound_in=None),
            case("wildcards", HERE, [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]),
            case("split-verbs", HERE, [DISCOVERY | {"verbs": [v]} for v in ("list", "watch")]),
            case("no-watch", HERE, [DISCOVERY | {"verbs": ["get", "list"]}]),
            case("no-list", NOWHERE, [DISCOVERY | {"verbs": ["get", "watch"]}]),
            case("no-pods", NOWHERE, [DISCOVERY | {"resources": ["endpoints", "services"]}]),
            case("wrong-group", NOWHERE, [DISCOVERY | {"apiGroups": ["apps"]}]),
            case("named-objects", NOWHERE, [DISCOVERY | {"resourceNames": ["web"]}]),
            case("group", HERE, subject={"kind": "Group", "name": "system:serviceaccounts:{}"}),
            case("user", HERE, subject={"kind": "User", "name": "system:serviceaccount:{}:prom"}),
            case("namespace-left-out", NOWHERE, subject={"kind": "ServiceAccount", "name": "prom"}),
            case("aggregated", HERE, [], role_in=None, aggregationRule=gathering),
        ]
    )
    found["aggregated"][1].append(role(f"{ns}-part", None, labels={"part-of": ns}))
    return found
