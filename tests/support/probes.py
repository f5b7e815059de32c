"""Reads a running command's probes and metrics. Both give None while it isn't listening."""

import aiohttp
from prometheus_client.parser import text_string_to_metric_families


async def _get(address, path):
    try:
        async with aiohttp.request("GET", f"http://{address}{path}") as response:
            return response.status, await response.text()
    except aiohttp.ClientError:
        return None, ""


async def probe(address, path):
    return (await _get(address, path))[0]


async def metric(address, name, **labels):
    """The sum of the samples that have these labels."""
    status, text = await _get(address, "/metrics")
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return status and sum(
        each.value for each in samples if each.name == name and labels.items() <= each.labels.items()
    )


async def sample_names(address):
    _, text = await _get(address, "/metrics")
    return {sample.name for family in text_string_to_metric_families(text) for sample in family.samples}
