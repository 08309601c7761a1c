"""Checks on the hand-written monitors of a source with `manage: true`."""

from scrapeplan.findings.records import Check

FIELD_STAYS = Check("managed/field-stays", "warning")
FORBIDDEN = Check("managed/forbidden", "error")
GIVEN_BACK = Check("managed/given-back", "info")
NAME_TAKEN = Check("managed/name-taken", "error")
NOT_DELETED = Check("managed/not-deleted", "warning")
OTHER_NAMESPACE = Check("managed/other-namespace", "info")
UNLABELLED = Check("managed/unlabelled", "error")
