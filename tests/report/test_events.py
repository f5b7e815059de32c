import asyncio

import pytest

from updater.model.record import Record
from updater.model.workload import Key
from updater.report.events import Events


@pytest.mark.parametrize("turns", range(1, 8))
async def test_the_sender_stops_whenever_it_is_cancelled(turns):
    events, sent = Events(api=None, reporter=None), []

    async def create(event):
        sent.append(event)
        return True

    async def until_idle():
        pass

    events._create = create  # noqa: SLF001 - only the loop around the requests is tested
    for number in range(100):
        events.warn(Key("Deployment", "shop", f"web-{number}"), "uid", "Held", "waits")
    sender = asyncio.create_task(events.run(until_idle))
    for _ in range(turns):
        await asyncio.sleep(0)
    sender.cancel()
    await asyncio.wait([sender], timeout=5)

    assert sender.cancelled()
    assert len(sent) < 100


async def test_an_event_names_no_workload_of_another_namespace():
    events, sent, web = Events(api=None, reporter=None), [], Key("Deployment", "shop", "web")

    async def create(event):
        sent.append(event.message)
        return True

    events._create = create  # noqa: SLF001 - only the text is tested
    reason = f"shares a line with {web._replace(name='api')}, {Key('StatefulSet', 'bank', 'vault')}"
    events.send(Record.about(web, "Held", "p", reason), "uid")
    await events.flush()

    assert sent == ["shares a line with Deployment shop/api, a workload of another namespace"]
