"""Starts a server as JupyterHub does, and prints its progress: spawn.py NAMESPACE SINGLEUSER_VALUES"""

import asyncio
import json
import sys
from types import SimpleNamespace

from jupyterhub.objects import Hub
from kubespawner import KubeSpawner


async def main(namespace, values):
    spawner = KubeSpawner(
        _mock=True,
        hub=Hub(),
        user=SimpleNamespace(name="user", id=1, escaped_name="user", url="/user/"),
        api_token="token",
        oauth_client_id="client",
        namespace=namespace,
        start_timeout=values["startTimeout"],
        extra_labels=values["extraLabels"],
        extra_annotations=values["extraAnnotations"],
        extra_resource_limits=values["extraResource"]["limits"],
        mem_limit=values["memory"]["limit"],
        mem_guarantee=values["memory"]["guarantee"],
    )
    started = spawner.start()
    async for event in spawner.progress():
        print(event["message"], flush=True)
    print("Started at", await started, flush=True)


asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
