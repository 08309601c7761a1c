"""Checks and their ids are found without being listed."""

import re

import pytest
from pydantic import ValidationError

from scrapeplan.checks import discovery
from scrapeplan.checks.interface import Checker
from scrapeplan.parsing import validation
from scrapeplan.pipeline.check_ids import all_checks
from scrapeplan.settings import Settings
from tests.builders import ROOT


def in_source(pattern):
    files = (ROOT / "components/scrapeplan").rglob("*.py")
    return [match for file in files for match in re.findall(pattern, file.read_text(), re.M)]


def test_every_id_is_declared_once_and_where_it_is_found():
    assert sorted(in_source(r'\bCheck\(\s*"([^"]+)"')) == sorted(all_checks())


def test_every_checker_is_found():
    assert len(in_source(r"^@checker\(")) == len(discovery.declared_in("checks", Checker))


def test_the_setting_refuses_only_an_unknown_id():
    checks = dict.fromkeys([*all_checks(), "plan/helt"], "ignore")
    given = {"sources": [{"path": "."}], "checks": checks}
    with pytest.raises(ValidationError) as caught:
        Settings.model_validate(given, context={"all_checks": all_checks})
    assert [tuple(fault) for fault in validation.faults(caught.value)] == [
        (("checks", "plan/helt"), '"plan/helt" is not a check', 'Did you mean "plan/held"?')
    ]
