"""In place of kube-proxy: passes the address of the Service `kubernetes` on to the API server.

python -m tests.kubelet.api_service ADDRESS PORT
"""

import asyncio
import subprocess
import sys
from contextlib import closing, suppress

from tests.kubelet.sandbox import check_inside


async def _copy(reader, writer):
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


async def _serve(address, port):
    async def forward(from_pod, to_pod):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_copy(from_pod, to_server), _copy(from_server, to_pod))

    await (await asyncio.start_server(forward, address, 443)).serve_forever()


if __name__ == "__main__":
    check_inside()
    subprocess.run(["ip", "address", "add", f"{sys.argv[1]}/32", "dev", "lo"], check=True)
    asyncio.run(_serve(sys.argv[1], int(sys.argv[2])))
