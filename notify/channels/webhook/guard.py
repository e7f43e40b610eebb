"""Keeps webhooks out of the app's own network, since their URLs usually come from its customers."""

import errno
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any

Network = IPv4Network | IPv6Network
REFUSED = "not a public address"
NOT_ALLOWED = f"{REFUSED}. If it is yours, list its network in webhook_allow."
MALFORMED = "neither a valid host name nor an IP address in its usual form"
# Each carries an IPv4 address in its last four bytes: compatible, mapped, translated and NAT64.
_WRAPPERS = [IPv6Network(net) for net in ("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96")]
_PUBLIC_V6 = IPv6Network("2000::/3")
# Older Pythons take the first for public; the second is a cloud's own endpoint.
_ALSO_PRIVATE = [IPv4Network("192.0.0.0/24"), IPv4Network("168.63.129.16/32")]


def is_address(host: str) -> bool:
    try:
        ip_address(host.partition("%")[0])
    except ValueError:  # such as 0x7f.1, which the system would read as an address
        return False
    return True


def is_permitted(host: str, allowed: Sequence[Network]) -> bool:
    if not is_address(host):
        return False
    address = ip_address(host.partition("%")[0])
    return any(address in network for network in allowed) or _is_public(address)


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and not any(address in net for net in _ALSO_PRIVATE)
    if any(address in wrapper for wrapper in _WRAPPERS):
        return _is_public(IPv4Address(address.packed[-4:]))
    return address in _PUBLIC_V6 and address.is_global and (address.sixtofour is None or _is_public(address.sixtofour))


def guarded_socket(allowed: Sequence[Network], address_info: Any) -> socket.socket:
    """Checks the very address that is about to be connected to, so that no second lookup can change it."""
    family, kind, protocol, _, address = address_info
    if not is_permitted(address[0], allowed):
        raise OSError(errno.EACCES, REFUSED)
    return socket.socket(family, kind, protocol)
