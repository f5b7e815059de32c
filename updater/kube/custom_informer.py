"""The informer of a custom kind, whose CRD may be absent, come later, go away, or be forbidden to us."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import NoReturn

from updater.kube.api import Api, ApiError
from updater.kube.discovery import served_as
from updater.kube.informer import Informer
from updater.kube.kinds import Kinds
from updater.kube.kinds.custom import guess_plural
from updater.model.errors import CheckError
from updater.model.workload import Workload


async def discover(api: Api, kinds: Kinds, name: str) -> str:
    """Corrects a custom kind's plural, which its declaration only guesses. Returns why it isn't served."""
    if (kind := kinds.custom(name)) is None:
        return ""
    if (served := await served_as(api, kind.resource)) is None:
        return f"the cluster has no {kind.resource.kind} of {kind.resource.api_version}"
    if not served.namespaced:
        return "it has no namespace, and a workload needs one"
    if served != kind.resource:
        kinds.put(replace(kind, resource=served))
    return ""


@dataclass(eq=False, repr=False, kw_only=True)
class CustomInformer(Informer[Workload]):
    kinds: Kinds
    name: str
    on_problem: Callable[[str], None] = lambda _text: None
    """Is told of each change of `problem`."""
    problem: str = field(default="", init=False)
    """Why the kind's workloads are not updated."""

    @property
    def ready(self) -> asyncio.Event:
        return self.attempted

    async def load(self) -> list[tuple[Workload | None, Workload | None]]:
        try:
            if why := await discover(self.api, self.kinds, self.name):
                self._note(why)
                gone, self.items, self.has_listed = self.items, {}, True
                return [(each, None) for each in gone.values()]
            self.resource = self.kinds[self.name].resource
            changes = await super().load()
        except CheckError as error:
            self._note_error(error)
            raise
        finally:
            self.attempted.set()
        self._note("")
        return changes

    async def run(
        self,
        on_change: Callable[[Workload | None, Workload | None], None],
        on_health: Callable[[CheckError | None], None],  # noqa: ARG002 - `on_problem` takes its place
    ) -> NoReturn:
        def note_health(error: CheckError | None) -> None:
            if error:
                self._note_error(error)
            elif self._version:
                self._note("")

        await super().run(on_change, note_health)

    def _note_error(self, error: CheckError) -> None:
        plural = self.resource.plural
        is_forbidden = isinstance(error, ApiError) and error.status == HTTPStatus.FORBIDDEN
        is_guessed_wrong = is_forbidden and plural != guess_plural(self.resource.kind)
        self._note(
            str(error) + f"; the Helm chart needs `plural: {plural}` in its declaration" * is_guessed_wrong
        )

    def _note(self, why: str) -> None:
        problem = why and f"no {self.name} is updated: {why}"
        if problem != self.problem:
            self.problem = problem
            self.on_problem(problem)
