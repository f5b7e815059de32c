"""A workload is queued under the first of those related to it, so all of them must agree on who they are."""

import random

import pytest

from updater.coordination.related import Related
from updater.ledger.sets import UpdateSets
from updater.model.workload import Key
from updater.policy.policies import Policies

KEYS = [Key("Deployment", namespace, "web") for namespace in "abcdef"]


@pytest.fixture
def related():
    return Related(Policies([]), UpdateSets([], set(), set()))


def test_a_reconcile_that_began_alone_keeps_the_line_that_another_has_found(related):
    prod, staging = KEYS[:2]

    related.set_lines([staging], [{staging, prod}])
    related.set_lines([prod], [])

    assert related.of(prod) == related.of(staging) == [prod, staging]


def test_a_reconcile_of_both_ends_their_link(related):
    related.set_lines(KEYS[:1], [KEYS[:2]])

    related.set_lines(KEYS[:2], [])

    assert [related.of(each) for each in KEYS[:2]] == [KEYS[:1], KEYS[1:2]]


@pytest.mark.parametrize("seed", range(20))
def test_related_workloads_agree_in_any_order_of_reconciles(related, seed):
    chance = random.Random(seed)

    for _ in range(30):
        reconciled = chance.sample(KEYS, chance.randint(1, 4))
        lines = [{each, *chance.sample(KEYS, 2)} for each in reconciled if chance.random() < 0.2]
        related.set_lines(reconciled, lines)

        assert all(related.of(other) == related.of(key) for key in KEYS for other in related.of(key))
