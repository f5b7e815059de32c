"""Sends records to the audit log, metrics, Events and notifications. A status is sent only when it changes."""

import traceback
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from updater.model.errors import UpdaterError
from updater.model.record import ACTION_OUTCOMES, FAILURE_OUTCOMES, Record
from updater.model.workload import Key
from updater.report.audit import Level
from updater.report.metrics import Metrics, StatusLabels, labels_of

_MAX_FRAMES = 40
# Their problems outlast a change of config.
_PROCESS_TOPICS = {"config", "lease", "server", "heartbeat"}


class Log(Protocol):
    def record(self, record: Record) -> None: ...

    def message(self, level: Level, text: str, **details: str) -> None: ...


class Sink(Protocol):
    def send(self, record: Record, uid: str) -> None:
        """Must neither block nor raise."""


class EventSink(Protocol):
    def warn(self, key: Key, uid: str, reason: str, message: str) -> None: ...


class Reporter:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.metrics = Metrics()
        self.sinks: Sequence[Sink] = ()
        self.events: EventSink | None = None
        self._team_warnings: dict[Key, Collection[str]] = {}
        self.untrusted: dict[Key, set[str | None]] = {}
        """The images that are refused at present."""
        self._bugs: set[str] = set()
        self._statuses: dict[Key, tuple[tuple[int, StatusLabels], ...]] = {}
        self._counts: Counter[StatusLabels] = Counter()
        self._problems: dict[object, str] = {}
        self.metrics.problems.set_function(lambda: len(self._problems))

    @property
    def has_failures(self) -> bool:
        return any(each.outcome in FAILURE_OUTCOMES for each in +self._counts)

    def has_queued_updates(self, policy: str) -> bool:
        """Whether some of its workloads still wait for a slot."""
        return any(each.policy == policy and each.waits_for == "concurrency" for each in +self._counts)

    def start_config(self, aliases: Collection[Key] = ()) -> None:
        """Resets the metrics for a new config. Statuses are kept, so that unchanged ones aren't logged again."""
        for key in [each for each in self._statuses if each.kind == "Service" and each not in aliases]:
            self.set_status(key, "", [])
        self.metrics.reset()
        self._problems = {topic: text for topic, text in self._problems.items() if topic in _PROCESS_TOPICS}
        for labels, count in (+self._counts).items():
            self.metrics.adjust(labels, count)

    def reset(self) -> None:
        self._statuses, self._counts = {}, Counter()
        self.start_config()
        self.metrics.paused_since.clear()

    def emit(self, record: Record, uid: str) -> None:
        if record.verified_by and record.key in self.untrusted:
            # The status follows only at the next reconcile, and a stop before that would notify the refusal.
            self.untrusted[record.key].discard(record.image)
        self._publish(record, uid, is_news=True)

    def set_status(
        self, key: Key, uid: str, records: Sequence[Record], news: Collection[str | None] = ()
    ) -> None:
        """Logs the records that this process has not logged yet.

        Events and notifications go only to the containers in `news`, so that a restart doesn't repeat them.
        """
        before = self._statuses.pop(key, ())
        self.untrusted.pop(key, None)
        if refused := {each.image for each in records if each.is_untrusted}:
            self.untrusted[key] = refused
        now = tuple((hash((uid, record)), labels_of(record)) for record in records)
        if now:
            self._statuses[key] = now
        for record, state in zip(records, now, strict=True):
            self.metrics.source_checked(state[1])
            if state not in before and record.outcome not in ACTION_OUTCOMES:
                self._publish(record, uid, is_news=record.container in news)
        if now != before:
            for step, held in ((-1, before), (1, now)):
                for _, labels in held:
                    self._counts[labels] += step
                    self.metrics.adjust(labels, step)

    def problem(self, topic: object, text: str, level: Level = "error", **details: str) -> None:
        """Logs a lasting fault once. An empty `text` logs that it has recovered."""
        before = self._problems.pop(topic, "")
        if text:
            self._problems[topic] = text
        if text and text != before:
            self.log.message(level, text, **details)
        elif before and not text:
            self.log.message("info", "recovered", problem=before, **details)

    def warn_team(self, key: Key, uid: str, texts: Collection[str]) -> None:
        """Each new text is logged, and becomes an Event on the workload. None counts as a problem of the install."""
        before = self._team_warnings.pop(key, ())
        if texts:
            self._team_warnings[key] = texts
        for text in (each for each in texts if each not in before):
            self.log.message("warning", text, **key.fields)
            if self.events:
                self.events.warn(key, uid, "InvalidAnnotation", text)

    def bug(self, error: BaseException) -> str:
        """Logs the traceback once for each place, and returns a summary. The error's own text may hold a secret."""
        frames = [
            f"{'/'.join(each.filename.split('/')[-2:])}:{each.lineno} in {each.name}"
            for each in traceback.extract_tb(error.__traceback__, limit=-_MAX_FRAMES)
        ]
        place = frames[-1] if frames else "no known line"
        summary = f"a bug in the updater: {type(error).__name__} at {place}"
        if summary not in self._bugs:
            self._bugs.add(summary)
            self.log.message("error", summary, traceback="\n".join(frames))
        return summary

    def forget_problem(self, topic: object) -> None:
        self._problems.pop(topic, None)

    def health_of(self, topic: object) -> Callable[[UpdaterError | None], None]:
        return lambda error: self.problem(topic, str(error or ""))

    def _publish(self, record: Record, uid: str, *, is_news: bool) -> None:
        self.log.record(record)
        self.metrics.count(record)
        for sink in self.sinks if is_news else ():
            sink.send(record, uid)
