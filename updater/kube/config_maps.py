"""Writes keys of a ConfigMap that may not exist yet."""

from collections.abc import Mapping
from http import HTTPStatus

from updater.kube.api import Api, ApiError, ConflictError
from updater.kube.resources import CONFIG_MAPS


async def put_data(
    api: Api,
    namespace: str,
    name: str,
    data: Mapping[str, str | None],
    labels: Mapping[str, str] | None = None,
) -> None:
    """None removes a key. Other keys stay as they are."""
    try:
        await api.patch(CONFIG_MAPS, namespace, name, {"data": data}, metadata=True)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        present = {key: each for key, each in data.items() if each is not None}
        body = {"metadata": {"name": name, "labels": labels}, "data": present}
        try:
            await api.create(CONFIG_MAPS, namespace, body)
        except ConflictError:
            await api.patch(CONFIG_MAPS, namespace, name, {"data": data}, metadata=True)
