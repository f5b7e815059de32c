from datetime import timedelta

from tests.support.fleet import AT
from tests.support.scene import closed
from updater.commands.install import Install
from updater.ledger.policy_summary import Period, PolicySummary, decode, encode
from updater.sandbox.processes import until


def test_calendars_that_would_not_fit_in_an_annotation_are_left_out():
    windows = (Period(start=AT, end=AT + timedelta(hours=1)),) * 250
    policies = [PolicySummary(name=f"p{n}", after="p0", windows=windows, known_until=AT) for n in range(100)]

    assert decode(encode(policies[:2])) == policies[:2]
    assert decode(encode(policies)) == [PolicySummary(name=each.name, after="p0") for each in policies]


def test_a_damaged_summary_reads_as_none():
    assert decode('[{"name": 7') == []


async def test_the_daemon_publishes_its_policies_and_follows_a_reload(scene):
    scene.configure()
    scene.daemon()
    install = Install(scene.api, await scene.ledger())
    [always] = await until(install.policies)
    assert (always.name, len(always.windows)) == ("test", 1)

    frozen = closed() | {"freezes": [{"from": "2000-01-01", "to": "2999-01-01", "reason": "sale"}]}
    scene.configure(
        scene.policy(maintenance=closed()),
        scene.policy(name="prod", rollout={"after": "test"}, maintenance=frozen),
    )

    async def reloaded():
        policies = await install.policies()
        return policies[1:] and policies

    daily, prod = await until(reloaded)
    assert len(daily.windows) >= 10
    assert (prod.after, prod.windows, [each.reason for each in prod.freezes]) == ("test", (), ["sale"])
