import pytest

from updater.decide.recheck import WriteNotAllowedError
from updater.kube.api import ApiError
from updater.kube.resources import CONFIG_MAPS
from updater.sandbox.namespace import NAMESPACES
from updater.sandbox.processes import until


async def refusal(request):
    with pytest.raises(ApiError) as raised:
        await request
    return raised.value


async def test_an_invalid_object_names_its_field(scene):
    error = await refusal(scene.api.create(CONFIG_MAPS, scene.namespace, {"metadata": {"name": "Not Valid"}}))

    assert (error.status, error.reason) == (422, "Invalid")
    assert [each[:2] for each in error.causes] == [("FieldValueInvalid", "metadata.name")]


async def test_a_version_from_the_future_has_its_own_cause(scene):
    query = {"resourceVersion": str(2**40), "resourceVersionMatch": "NotOlderThan"}

    error = await refusal(anext(scene.api.pages(CONFIG_MAPS, scene.namespace, query)))

    assert error.has_cause("ResourceVersionTooLarge")


async def test_a_namespace_that_is_being_deleted_has_its_own_cause(scene):
    name = f"{scene.namespace}-doomed"
    await scene.api.create(NAMESPACES, None, {"metadata": {"name": name, "finalizers": ["example.com/keep"]}})
    await scene.api.delete(NAMESPACES, None, name, {})

    async def refused():
        try:
            await scene.api.create(CONFIG_MAPS, name, {"metadata": {"generateName": "c"}})
        except ApiError as error:
            return error

    assert (await until(refused)).has_cause("NamespaceTerminating")


async def test_a_guard_whose_allowance_has_run_out_is_asked_again_before_the_write(scene):
    calls = []

    async def open_only_once():
        calls.append(1)
        if len(calls) > 1:
            raise WriteNotAllowedError
        return 0

    with pytest.raises(WriteNotAllowedError):
        await scene.api.create(CONFIG_MAPS, scene.namespace, {"metadata": {"name": "late"}}, open_only_once)

    assert await scene.api.get(CONFIG_MAPS, scene.namespace, "late") is None
