"""A TLS connection that breaks takes no other with it, in any process of a cluster."""

import pytest
from programs import Server, call

CLIENT = """
import asyncio, contextlib, sys
from distributed import Client, Security
from distributed.comm import CommClosedError, connect, listen
import numpy as np
from distcluster import KMeans

async def message_after_a_broken_pipe():
    security, accepted = Security(), asyncio.Queue()
    options = security.get_listen_args("client")
    async with listen("tls://127.0.0.1:0", accepted.put, **options) as listener:
        ends = []
        for _ in range(2):
            near = await connect(listener.contact_address, **security.get_connection_args("client"))
            ends += [near, await accepted.get()]
    broken, gone, sound, peer = ends
    gone.abort()
    with contextlib.suppress(CommClosedError):
        while True:
            await broken.write("anyone?")
    message, _ = await asyncio.gather(sound.read(), peer.write("arrived"))
    sound.abort(), peer.abort()
    return message

with Client(scheduler_file="scheduler.json") as client:
    client.wait_for_workers(1)
    if sys.argv[1] == "a fit":
        KMeans(2).fit(np.arange(20.0).reshape(10, 2))
    probe = message_after_a_broken_pipe
    print(client.sync(probe), client.run_on_scheduler(probe), *client.run(probe).values())
"""


@pytest.mark.parametrize("guard", ["a fit", "preloading"])
def test_a_broken_pipe_leaves_other_connections_alone(network, tmp_path, guard):
    certificate = "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", "/CN=cluster"
    call("openssl", "req", *certificate, "-keyout", "key", "-out", "cert", cwd=tmp_path)
    settings = {"COMM__REQUIRE_ENCRYPTION": "True", "COMM__TLS__CA_FILE": "cert"}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"COMM__TLS__{role}__CERT": "cert", f"COMM__TLS__{role}__KEY": "key"}
        if guard == "preloading":
            settings[f"{role}__PRELOAD"] = "['distcluster.engine.tls']"
    env = {f"DASK_DISTRIBUTED__{name}": value for name, value in settings.items()}
    place = {"env": env, "cwd": tmp_path}
    flags = "--scheduler-file=scheduler.json", "--protocol=tls", "--host=127.0.0.1"
    with (
        Server(tmp_path / "scheduler.log", "dask", "scheduler", "--port=0", *flags, **place),
        Server(tmp_path / "worker.log", "dask", "worker", "--no-nanny", *flags, **place),
    ):
        assert call("python", "-c", CLIENT, guard, **place).stdout.split() == ["arrived"] * 3
