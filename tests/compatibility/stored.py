"""Stores a ledger as formats 1 and 2 laid it out, with none of the code that a later release may change."""

import hashlib
import json
import zlib

from updater.kube.resources import CONFIG_MAPS


def config_maps(version, entries, releases=()):
    shards = {}
    for entry in entries:
        key = "_".join(entry["key"])
        shards.setdefault(f"updater-workloads-{zlib.crc32(key.encode()) % 64}", {})[key] = json.dumps(entry)
    for release in releases:
        key = hashlib.sha256(f"{release['policy']} {release['digest']}".encode()).hexdigest()[:24]
        shards.setdefault(f"updater-releases-{zlib.crc32(key.encode()) % 8}", {})[key] = json.dumps(release)
    return [
        {
            "metadata": {"name": name, "labels": {"image-updater/ledger": "updater"}},
            "data": data | {"format": str(version)},
        }
        for name, data in shards.items()
    ]


async def store_ledger(scene, version, entries, releases):
    for item in config_maps(version, entries, releases):
        await scene.api.create(CONFIG_MAPS, scene.namespace, item)


async def store_controls(scene, controls):
    def key(control):
        if "image" not in control:
            return f"pause.{control['policy']}"
        return "block." + hashlib.sha256(" ".join(control["image"].rsplit(":", 1)).encode()).hexdigest()[:16]

    metadata = {"name": "updater-controls", "labels": {"image-updater/controls": "updater"}}
    data = {key(each): json.dumps(each) for each in controls}
    await scene.api.create(CONFIG_MAPS, scene.namespace, {"metadata": metadata, "data": data})
