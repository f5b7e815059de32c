"""Parses an address to listen on, and tells those of this machine and its link from all others."""

import ipaddress
import socket
from typing import Any

_MAX_PORT = 65535


def read_address(text: str) -> tuple[str | None, int]:
    """The host is None for all interfaces. Raises ValueError."""
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > _MAX_PORT:
        raise ValueError(f"{text!r} is not an address to listen on, such as :8080 or 127.0.0.1:8080")
    return host.strip("[]") or None, int(port)


class LocalAddressError(OSError):
    """The address may be a sidecar's, or a cloud's metadata service."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_local(host: str) -> bool:
    """False for a name."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified


def remote_socket(resolved: tuple[Any, ...]) -> socket.socket:
    """Takes what `getaddrinfo` gave, so a name can't resolve to one address for the check and another after it."""
    family, kind, protocol, _, address = resolved
    if is_local(address[0]):
        raise LocalAddressError
    return socket.socket(family, kind, protocol)
