import io

from updater.model.record import Record
from updater.model.workload import Key
from updater.report.audit import AuditLog
from updater.report.notifications import UntrustedDelay
from updater.report.reporter import Reporter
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


def test_an_image_is_no_longer_refused_once_an_action_names_its_signer():
    reporter, key = Reporter(AuditLog(io.StringIO(), as_json=True)), Key("Deployment", "shop", "web")
    refusals = [Record.about(key, "ImageNotTrusted", "p", "", container=each, image=each) for each in "ab"]
    reporter.set_status(key, "", refusals)

    reporter.emit(Record.about(key, "Updated", "p", "", image="a", verified_by="a key"), "")

    assert reporter.untrusted == {key: {"b"}}
