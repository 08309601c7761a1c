"""Monitors from a seeded generator, under both endpoint roles."""

import pytest

from tests.conformance import comparison, generator, objects, observing

SEED, NAMESPACES, MONITORS_IN_EACH = 1, 20, 50
MONITORS = NAMESPACES * MONITORS_IN_EACH


@pytest.fixture(scope="module")
def observation(shared_box):
    servers = objects.server_for_each_role(f"{generator.SUITE}-0", generator.SUITE)
    manifests = generator.manifests(SEED, NAMESPACES, MONITORS_IN_EACH)
    return observing.observe(shared_box, [*manifests, *servers])


@pytest.mark.parametrize("view", comparison.VIEWS)
def test_no_mismatch(observation, view):
    comparison.assert_conforms(observation, view)


def test_many_monitors_have_targets_and_many_have_none(observation):
    with_targets, rejected = comparison.report("seeded", observation, MONITORS)

    assert 0.3 * MONITORS < with_targets < 0.7 * MONITORS
    assert rejected > 10
