from updater.model.record import Record
from updater.model.workload import Key
from updater.report.notifications import UntrustedDelay
from updater.sandbox.processes import until


class Received(list):
    def send(self, record, uid):
        self.append(record.image)


async def test_only_what_is_still_untrusted_after_the_delay_is_notified(monkeypatch):
    monkeypatch.setattr("updater.report.notifications.DELAY_SECONDS", 0.01)
    delay, received = UntrustedDelay(lambda record: record.image == "never signed"), Received()
    delay.sinks, delay.is_enabled = [received], True

    for outcome, image in (
        ("ImageNotTrusted", "signed later"),
        ("ImageNotTrusted", "never signed"),
        ("Updated", "other"),
    ):
        delay.send(Record.about(Key("Deployment", "shop", "web"), outcome, "p", "", image=image), "")

    assert received == ["other"]
    await until(lambda: len(received) > 1)
    assert received == ["other", "never signed"]
