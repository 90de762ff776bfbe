"""An HTTP proxy, outside the sandbox, that every connection from inside has to pass."""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from sandloop.core.events import Listener, Network
from sandloop.sandbox.network.registries import Registries, basic_authorization
from sandloop.sandbox.network.rules import Address, Rules, is_public

PORT = 3128  # On the sandbox's own loopback.
MAX_CONNECTIONS = 128
_MAX_HOSTS = 1000  # Recorded for one sandbox.
_WAIT = 30
_REQUEST = re.compile(r"(?P<method>[A-Z]+) (?P<url>(?:http://)?(?P<host>[^/?#\s]+)(?P<path>[/?]\S*)?) (HTTP/1\.[01])")
_HOP_HEADERS = ("connection:", "host:", "keep-alive:", "proxy-")

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Inward = Callable[[Address], Awaitable[socket.socket | None]]  # Connects to an address, if that is the sandbox's own.


class RefusedError(Exception):
    """The rules do not allow a connection. The message is for the model and for the user."""


@dataclass(frozen=True, slots=True)
class Request:
    """The head of a request to a proxy."""

    method: str
    url: str
    authority: str
    address: Address
    path: str
    version: str
    headers: list[str]  # Without those that concern one hop only.

    @classmethod
    def parse(cls, head: bytes) -> "Request | None":
        first, *lines = head.decode("latin-1").rstrip("\r\n").split("\r\n")
        match = _REQUEST.fullmatch(first)
        address = Address.parse(match["host"]) if match else None
        if not match or not address or any("\n" in line or "\r" in line for line in lines):
            return None
        headers = [line for line in lines if not line.lower().startswith(_HOP_HEADERS)]
        address = Address(address.host, address.port or (443 if match["method"] == "CONNECT" else 80))
        return cls(match["method"], match["url"], match["host"], address, match["path"] or "/", match[5], headers)

    def head(self, target: str, *extra: str) -> bytes:
        """As it goes on. One request to a connection, so that each is checked."""
        lines = [f"{self.method} {target} {self.version}", f"Host: {self.authority}", *self.headers, *extra]
        return "\r\n".join([*lines, "Connection: close", "", ""]).encode("latin-1")


async def resolve(address: Address) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(info[4][0]) for info in found))


async def dial(ip: str, port: int | None) -> Streams:
    async with asyncio.timeout(_WAIT / 3):
        return await asyncio.open_connection(ip, port)


async def _head(reader: asyncio.StreamReader) -> bytes:
    async with asyncio.timeout(_WAIT):
        return await reader.readuntil(b"\r\n\r\n")


class Gate:
    """Applies one sandbox's rules."""

    def __init__(self, rules: Rules, on_event: Listener, inward: Inward | None = None) -> None:
        self.rules = rules
        self._inward = inward
        self.image_registries: set[Address] = set()  # Named by an image, so trusted at public addresses only.
        self.on_event = on_event
        self._recorded: set[Network] = set()
        self._refusals: dict[str, None] = {}
        self._listeners: list[socket.socket] = []
        self._connections: set[asyncio.Task[None]] = set()

    @property
    def ports(self) -> list[int]:
        """Where the gate listens on the sandbox's loopback."""
        return list(dict.fromkeys([PORT, *self.rules.forwarded]))

    def listen(self, listener: socket.socket, port: int | None = None) -> None:
        """Serve a socket that listens inside the sandbox, or one that stands for that `port` there."""

        def accept() -> None:
            with suppress(OSError):
                self.admit(listener.accept()[0], port or listener.getsockname()[1])

        listener.setblocking(False)
        self._listeners.append(listener)
        asyncio.get_running_loop().add_reader(listener, accept)

    def admit(self, connection: socket.socket, port: int) -> None:
        """Serve one connection that was made to `port` inside."""
        if len(self._connections) >= MAX_CONNECTIONS:
            connection.close()
            return
        task = asyncio.create_task(self._serve(connection, port))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: connection.close() if task.cancelled() else None)

    def refusals(self, *, keep: bool = False) -> list[str]:
        """Why connections were refused since the last call. Most clients show nothing of a proxy's answer."""
        found, self._refusals = list(self._refusals), self._refusals if keep else {}
        return found

    async def close(self) -> None:
        while self._listeners:
            asyncio.get_running_loop().remove_reader(self._listeners[-1])
            self._listeners.pop().close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _serve(self, connection: socket.socket, port: int) -> None:
        reader, writer = await asyncio.open_connection(sock=connection)
        outward = None
        try:
            if port == PORT:
                outward = await self._answer(reader, writer)
            else:
                outward, _ = await self._connect(self.rules.forwarded[port], None)
            if outward:
                await _splice((reader, writer), outward)
        except (OSError, EOFError, asyncio.LimitOverrunError):
            pass
        finally:
            writer.close()
            if outward:
                outward[1].close()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Streams | None:
        request = Request.parse(await _head(reader))
        if request is None:
            status, reason = "400 Bad Request", "this is the sandbox's proxy; it takes CONNECT and http:// URLs"
        else:
            try:
                outward = await self._open(request)
            except RefusedError as refusal:
                status, reason = "403 Forbidden", str(refusal)
            except (OSError, EOFError, UnicodeError) as error:
                status, reason = "502 Bad Gateway", f"{request.address} cannot be reached: {error or 'no answer'}"
            else:
                if request.method == "CONNECT":
                    writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                return outward
        body = f"{reason}\n".encode()
        writer.write(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body)
        return None

    async def _open(self, request: Request) -> Streams:
        """Connect to where a request is going, and send its head."""
        if request.method == "CONNECT":
            return await self._tunnel(request.address)
        registries = Registries.current()
        index = registries.signed(request.url) if request.method in ("GET", "HEAD") else None
        signature = [f"Authorization: {basic_authorization(index)}"] if index else []
        if index and index.startswith("https:"):
            streams = await self._tunnel(Address(request.address.host, urlsplit(index).port or 443))
            await streams[1].start_tls(registries.tls(), server_hostname=request.address.host)
            proxy = None
        else:
            streams, proxy = await self._connect(request.address, "http")
        streams[1].write(request.head(request.url if proxy else request.path, *signature, *_credentials(proxy)))
        return streams

    async def _tunnel(self, address: Address) -> Streams:
        (reader, writer), proxy = await self._connect(address, "https")
        if proxy:
            lines = [f"CONNECT {address} HTTP/1.1", f"Host: {address}", *_credentials(proxy), "", ""]
            writer.write("\r\n".join(lines).encode())
            answer = await _head(reader)
            if not re.match(rb"\S+ 2", answer):
                writer.close()
                raise OSError(f"this machine's proxy answered {answer.splitlines()[0].decode('latin-1')}")
        return reader, writer

    async def _connect(self, address: Address, scheme: str | None) -> tuple[Streams, str | None]:
        """A connection to an allowed address, or to the proxy that leads there, whose URL is then given too."""
        if scheme and self._inward and (inside := await self._inward(address)):
            return await asyncio.open_connection(sock=inside), None
        trusted = await self._check(address)
        proxy = await asyncio.to_thread(Registries.current().proxy, address, scheme) if scheme else None
        ips: list[str] = []
        try:
            # Behind a proxy, outside names may not resolve here at all.
            with suppress(*([socket.gaierror] if proxy else [])):
                ips = await resolve(address)
        except OSError:
            self._record(address)
            raise
        if not trusted and not all(map(is_public, ips)):
            raise self._refuse(address, "is a private or local address")
        self._record(address)
        port = address.port
        if proxy:
            parts = urlsplit(proxy)
            ips, port = [parts.hostname or ""], parts.port or 80
        # The very addresses that were checked: a second look-up could give others.
        for ip in ips[:-1]:
            with suppress(OSError):
                return await dial(ip, port), proxy
        return await dial(ips[-1], port), proxy

    async def _check(self, address: Address) -> bool:
        """Refuse by name, before a look-up could carry data out. True if the address may be a private one."""
        if self.rules.shuts_out(address.host):
            raise self._refuse(address, "is not allowed in this task", curable=False)
        if any(allowed.covers(address) for allowed in self.rules.allowed):
            return True
        if self.rules.mode == "off":
            raise self._refuse(address, "is not allowed, as the network is off")
        if await asyncio.to_thread(Registries.current().includes, address):
            return True
        if self.rules.mode == "open" or address in self.image_registries:
            return False
        raise self._refuse(address, "is not allowed, as only package registries are")

    def _refuse(self, address: Address, why: str, *, curable: bool = True) -> RefusedError:
        named = Address(address.host) if address.port in (80, 443) else address
        reason = f"{named} {why}" + f"; the user can add --allow {named}" * curable
        if len(self._refusals) < 5:
            self._refusals[reason] = None
        self._record(address, reason)
        return RefusedError(reason)

    def _record(self, address: Address, refusal: str = "") -> None:
        event = Network(address.host, address.port or 0, not refusal, refusal)
        if event not in self._recorded and (len(self._recorded) < _MAX_HOSTS or not refusal):
            self._recorded.add(event)
            self.on_event(event)


def _credentials(proxy: str | None) -> list[str]:
    return [f"Proxy-Authorization: {basic_authorization(proxy)}"] if proxy and urlsplit(proxy).username else []


async def _splice(inside: Streams, outside: Streams) -> None:
    """Carry bytes both ways until the far side has no more."""
    sending = asyncio.create_task(_pump(inside[0], outside[1]))
    try:
        await _pump(outside[0], inside[1])
    finally:
        sending.cancel()


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(2**18):
            writer.write(data)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()
    except OSError:
        writer.close()
