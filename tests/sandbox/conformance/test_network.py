import hashlib
import os

from sandloop.core.events import Network


def fetch(url, port=3128):
    """A request in plain bash, which every image has."""
    return rf"exec 5<>/dev/tcp/127.0.0.1/{port} && printf 'GET {url} HTTP/1.0\r\n\r\n' >&5 && sed '1,/^\r$/d' <&5"


async def test_only_allowed_hosts_are_reached_and_each_is_recorded(start, serve):
    data, events = os.urandom(20 * 2**20), []
    allowed, other = serve(lambda request: (200, {}, data)), serve()
    async with start(events.append, network="off", allow=(f"localhost:{allowed.port}",)) as box:
        digest = hashlib.md5(data).hexdigest()
        assert digest in (await box.run(fetch(f"http://localhost:{allowed.port}/") + " | md5sum")).output
        await box.run("kill -9 -1; sleep 0.3")
        assert digest in (await box.run(fetch("/", allowed.port) + " | md5sum")).output
        assert "refused" in (await box.run(fetch("/", other.port))).output
        done = await box.run(fetch(f"http://localhost:{other.port}/") + " >/dev/null")
    reason = (
        f"localhost:{other.port} is not allowed, as the network is off; the user can add --allow localhost:{other.port}"
    )
    assert done.output == f"[sandbox: {reason}]\n"
    assert not other.requests
    assert [event for event in events if isinstance(event, Network)] == [
        Network("localhost", allowed.port, True),
        Network("localhost", other.port, False, reason),
    ]


async def test_apt_installs_as_the_model_types_it(start):
    async with start(timeout=250) as box:
        done = await box.run("sudo apt-get update; apt-get install -y figlet && figlet -f term installed")
        assert done.output.endswith("\ninstalled\n"), done.output
