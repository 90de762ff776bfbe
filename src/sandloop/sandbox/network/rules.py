"""Which hosts a sandbox may reach."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass

from sandloop.core.errors import UsageError
from sandloop.core.settings import NetworkMode

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ADDRESS = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_][a-z0-9_.-]{0,252}))(?::(?P<port>[0-9]{1,5}))?")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


@dataclass(frozen=True, slots=True)
class Address:
    """A host in lower case, and a port; None stands for every port."""

    host: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Address | None":
        """From `HOST[:PORT]`; None if that is not what it is."""
        match = _ADDRESS.fullmatch(text.lower())
        if not match or (match["port"] and not 0 < int(match["port"]) < 2**16):
            return None
        return cls(match["v6"] or match["name"].rstrip("."), int(match["port"]) if match["port"] else None)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"

    def covers(self, other: "Address") -> bool:
        same = self.host == other.host or (self.host in _LOOPBACK and other.host in _LOOPBACK)
        return same and self.port in (None, other.port)


@dataclass(frozen=True, slots=True)
class Rules:
    """`--network` and `--allow`."""

    mode: NetworkMode
    allowed: tuple[Address, ...] = ()
    only: tuple[str, ...] | None = None  # A task's hosts. Of what the user allows, no others are reached.

    def shuts_out(self, host: str) -> bool:
        return self.only is not None and not any(_fits(host, entry) for entry in self.only)

    @property
    def forwarded(self) -> dict[int, Address]:
        """Ports of the host's loopback that appear on the sandbox's own, since clients use no proxy for that."""
        return {address.port: address for address in self.allowed if address.port and _is_loopback(address.host)}

    @property
    def own_hosts(self) -> tuple[str, ...]:
        """The names by which the sandbox means itself."""
        given_away = {address.host for address in self.allowed if address.port is None}
        return tuple(host for host in (*_LOOPBACK, "0.0.0.0", "sandbox") if host not in given_away)


def _fits(host: str, entry: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry)
    return host.endswith(entry[1:]) if entry.startswith("*.") else host == entry


def names_itself(hosts_file: bytes, host: str) -> bool:
    """Whether an `/etc/hosts` gives that name to the loopback."""
    for line in hosts_file.decode(errors="replace").lower().splitlines():
        address, *names = line.partition("#")[0].split() or [""]
        if host in names:
            return address in ("127.0.0.1", "::1", "0.0.0.0") and host not in (*_LOOPBACK, "sandbox")
    return False


def _is_loopback(host: str) -> bool:
    return host in _LOOPBACK or bool(re.fullmatch(r"127(\.\d+){3}", host))


def parse_allow(text: str) -> Address:
    """What `--allow` names. A pasted URL counts as its host."""
    authority = re.sub(r"(?i)^https?://([^/]*).*", r"\1", text.strip())
    if address := Address.parse(authority):
        return address
    shown = authority.rpartition("@")[2]
    raise UsageError(f"--allow {shown!r} is not HOST or HOST:PORT; write it as in example.org or localhost:8080")


def is_public(address: str) -> bool:
    """Whether an IP address lies on the internet, also when it wraps an IPv4 one."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        if ip.is_site_local:
            return False
        translated = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or translated or ip
    return ip.is_global and not ip.is_multicast and not ip.is_reserved
