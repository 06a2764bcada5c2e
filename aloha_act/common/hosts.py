"""Parses the host arguments of the console and the policy server."""

import ipaddress


def parse_ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Return the address that `name` spells, or None if it is not an IP address."""
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def is_loopback(name: str) -> bool:
    address = parse_ip_address(name)
    return address.is_loopback if address else name == "localhost"
