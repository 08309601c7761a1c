"""The real API server refuses exactly the updates that the table says, and what gets past it."""

import json

import pytest

from sandbox.errors import SandboxError
from tests.builders import rows
from tests.immutable_updates import UPDATES


def is_accepted(box, ns, body, *command):
    metadata = body["metadata"] | (
        {"namespace": ns} if "namespace" in body["metadata"] else {"name": ns}
    )
    try:
        box.kubectl(*command, "-f", "-", stdin=json.dumps(body | {"metadata": metadata}))
    except SandboxError as error:
        if "is invalid" not in str(error):
            raise
        return False
    return True


@rows("old, new, field", **UPDATES)
def test_the_api_server_agrees_with_the_table(box, ns, old, new, field):
    assert is_accepted(box, ns, old, "apply", "--server-side")
    assert is_accepted(box, ns, new, "apply", "--server-side") == (field is None)


# Argo CD runs these commands for Replace=true, for Force=true, for both, and for RBAC.
@pytest.mark.parametrize(
    ("update", "command", "is_applied"),
    [
        ("selector_of_a_Deployment", "replace", False),
        ("selector_of_a_Deployment", "apply --force", True),
        ("made_headless", "replace --force", True),
        ("role_of_a_RoleBinding", "auth reconcile", True),
    ],
)
def test_only_a_deletion_gets_past_an_immutable_field(box, ns, update, command, is_applied):
    old, new, _ = UPDATES[update]
    assert is_accepted(box, ns, old, "apply")
    assert is_accepted(box, ns, new, *command.split()) == is_applied
