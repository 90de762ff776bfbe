import asyncio
import base64
import socket
import ssl
import subprocess

import pytest

from sandloop.core.events import Network
from sandloop.core.settings import SandboxSettings
from sandloop.sandbox import open_sandbox
from sandloop.sandbox.network import gate as module
from sandloop.sandbox.network import registries
from sandloop.sandbox.network.gate import PORT, Gate
from sandloop.sandbox.network.registries import Registries
from sandloop.sandbox.network.rules import Address, Rules, parse_allow

PUBLIC = "93.184.215.14"  # Never dialled.
PRIVATE = [
    *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "224.0.0.1"),
    *("::1", "::", "fd00::1", "fe80::1", "fec0::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "::10.0.0.1"),
]


@pytest.fixture(autouse=True)
def plain_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setattr(registries, "_npm_default", list)
    for name in ("http_proxy", "https_proxy", "no_proxy", "pip_index_url", "pip_cert"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


class Internet:
    """A resolver and a dialler that touch no network: every connection leads to one loopback server."""

    def __init__(self, port):
        self.port, self.names, self.looked_up, self.dialled = port, {}, [], []

    async def resolve(self, address):
        self.looked_up.append(address.host)
        if address.host not in self.names:
            raise socket.gaierror("no such name")
        return self.names[address.host]

    async def dial(self, ip, port):
        self.dialled.append((ip, port))
        return await asyncio.open_connection("127.0.0.1", self.port)


@pytest.fixture
def internet(monkeypatch, serve):
    server = serve()
    internet = Internet(server.port)
    internet.requests = server.requests
    monkeypatch.setattr(module, "resolve", internet.resolve)
    monkeypatch.setattr(module, "dial", internet.dial)
    return internet


async def ask(request, mode="open", allow=(), on_event=lambda event: None):
    gate = Gate(Rules(mode, tuple(map(parse_allow, allow))), on_event)
    ours, theirs = socket.socketpair()
    gate.admit(theirs, PORT)
    reader, writer = await asyncio.open_connection(sock=ours)
    writer.write(request.encode())
    answer = await reader.read()
    writer.close()
    await gate.close()
    return answer.decode()


def get(url):
    return f"GET {url} HTTP/1.1\r\nHost: other.test\r\nProxy-Connection: keep-alive\r\n\r\n"


def tunnel(address):
    return f"CONNECT {address} HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n"


async def test_open_reaches_the_very_address_that_was_checked(internet):
    internet.names["site.test"], events = [PUBLIC], []
    assert (await ask(get("http://Site.test/a?b"), on_event=events.append)).endswith("from the host")
    assert (await ask(tunnel("site.test:443"))).endswith("from the host")
    assert (internet.looked_up, internet.dialled) == (["site.test"] * 2, [(PUBLIC, 80), (PUBLIC, 443)])
    first = internet.requests[0]
    assert (first.path, dict(first.headers)) == ("/a?b", {"Host": "Site.test", "Connection": "close"})
    assert events == [Network("site.test", 80, True)]


@pytest.mark.parametrize("ip", PRIVATE)
async def test_a_private_address_needs_allow(internet, ip):
    internet.names["inner.test"] = [PUBLIC, ip]
    answer = await ask(tunnel("inner.test:443"))
    assert (
        answer.startswith("HTTP/1.1 403") and "private or local address; the user can add --allow inner.test" in answer
    )
    assert not internet.dialled
    assert (await ask(tunnel("inner.test:443"), allow=["inner.test"])).endswith("from the host")


@pytest.mark.parametrize("mode", ["off", "packages"])
async def test_a_refused_name_is_not_even_looked_up(internet, mode):
    for request in (tunnel("data.site.test:443"), tunnel("site.test:22"), get("http://site.test.evil.test/")):
        assert "403" in await ask(request, mode, allow=["site.test:443"])
    assert not internet.looked_up


@pytest.mark.parametrize("line", ["", "GET / HTTP/1.1", "GET http://a.test@b.test/ HTTP/1.1", "CONNECT a:0 HTTP/1.1"])
async def test_a_malformed_request_is_answered(internet, line):
    assert (await ask(f"{line}\r\n\r\n")).startswith("HTTP/1.1 400")


async def test_a_host_that_does_not_exist_is_no_refusal(internet):
    assert (await ask(get("http://absent.test/"))).startswith("HTTP/1.1 502")


async def test_a_company_proxy_is_used_with_its_password(internet, monkeypatch):
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, "http://me:p%40ss@proxy.test:8080")
    await ask(get("http://outside.test/page"))
    await ask("CONNECT outside.test:443 HTTP/1.1\r\n\r\n")
    assert internet.dialled == [("proxy.test", 8080)] * 2
    assert [request.path for request in internet.requests] == ["http://outside.test/page", "outside.test:443"]
    passwords = {request.headers["Proxy-Authorization"] for request in internet.requests}
    assert passwords == {"Basic " + base64.b64encode(b"me:p@ss").decode()}
    internet.names["10.0.0.1"] = ["10.0.0.1"]
    assert "403" in await ask(get("http://10.0.0.1/"))


async def test_packages_follows_a_mirror_to_where_its_files_are(serve, tmp_path):
    storage, stranger = serve(), serve()
    links = serve(lambda request: (302, {"Location": f"http://127.0.0.1:{storage.port}/pip.whl"}, b""))
    index = serve(lambda request: (200, {}, f'<a href="http://127.0.0.1:{links.port}/pip.whl#x">'.encode()))
    (tmp_path / "pip.conf").write_text(f"\ufeff[global]\nindex_url = http://127.0.0.1:{index.port}/simple\n")
    for server, status in ((index, "200"), (links, "302"), (storage, "200"), (stranger, "403")):
        assert (await ask(get(f"http://127.0.0.1:{server.port}/"), "packages")).split()[1] == status


async def test_a_mirrors_password_and_certificate_work_and_stay_outside(serve, tmp_path):
    pem = tmp_path / "company.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mirror -keyout - -out -"
    pem.write_bytes(subprocess.check_output([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], stderr=-3))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    mirror = serve(tls=tls)
    settings = f"[global]\nindex-url = https://me:secret@127.0.0.1:{mirror.port}/simple\ncert = {pem}\n"
    (tmp_path / "pip.conf").write_text(settings)
    inside = Registries.current().variables["PIP_INDEX_URL"]
    assert inside == f"http://127.0.0.1:{mirror.port}/simple"
    assert (await ask(get(f"{inside}/six/"), "packages")).endswith("from the host")
    assert mirror.requests[-1].headers["Authorization"] == "Basic " + base64.b64encode(b"me:secret").decode()
    certificates = Registries.current().certificates()
    assert pem.read_text().splitlines()[-2] in certificates and "PRIVATE" not in certificates


@pytest.mark.parametrize(
    ("text", "address"),
    [
        (" Example.TEST. ", Address("example.test")),
        ("https://example.test:8443/path", Address("example.test", 8443)),
        ("[::1]:80", Address("::1", 80)),
    ],
)
def test_allow_is_read_as_people_type_it(text, address):
    assert parse_allow(text) == address


async def test_a_name_that_the_sandboxes_own_hosts_file_gives_to_its_loopback_stays_inside():
    script = (
        "echo '127.0.0.1 shop.test # mine' >>/etc/hosts; echo inside >index.html; python3 -m http.server 8123 &>log &"
    )
    async with open_sandbox(SandboxSettings(network="off", sandbox="bwrap")) as box:
        await box.run(script)
        assert (await box.run("curl -sf --retry 30 --retry-delay 1 http://shop.test:8123")).output == "inside\n"
        assert "the network is off" in (await box.run("curl -s http://mine:8123")).output
