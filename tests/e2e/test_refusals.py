"""Our tables of what the API server refuses, against the real one and the operator's CRDs."""

from sandbox import crds
from sandbox.api import ApiError
from scrapeplan.inventory import kinds
from scrapeplan.inventory.operator import monitor_fields
from tests.inventory.kubernetes.refusals import CASES


def is_refused(box, body, namespace):
    kind = kinds.KINDS[body["kind"]]
    root = "/api/v1" if kind.api_version == "v1" else f"/apis/{kind.api_version}"
    scope = f"/namespaces/{namespace}" if kind.namespaced else ""
    metadata = {key: value for key, value in body["metadata"].items() if key != "namespace"}
    try:
        box.api.request(
            "POST", f"{root}{scope}/{kind.plural}?dryRun=All", body | {"metadata": metadata}
        )
    except ApiError as error:
        if error.status not in (400, 422):
            raise
        return True
    return False


def test_the_api_server_refuses_what_we_say_it_does(box, ns):
    real = {name: is_refused(box, body, ns) for name, (body, _) in CASES.items()}
    assert real == {name: bool(field) for name, (_, field) in CASES.items()}


def test_each_level_of_a_monitor_has_the_fields_of_its_crd():
    def fields(schema, path):
        for step in path:
            schema = schema["properties"][step]
            schema = schema.get("items", schema)
        return {name for name in schema["properties"] if not name.endswith("SDConfigs")}

    schemas = {
        each["spec"]["names"]["kind"]: each["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        for each in crds.definitions("operator")
    }
    for kind, levels in monitor_fields.LEVELS.items():
        assert levels == {path: fields(schemas[kind], path) for path in levels}
