"""The console's access control: the Host and Origin checks, and the token.

The launcher imports this module, so it must not import the HTTP library at run time.
"""

import hmac
import os
import re
import secrets
import socket
from typing import TYPE_CHECKING
from urllib.parse import quote

from aloha_act.common.errors import UserError
from aloha_act.common.hosts import is_loopback, parse_ip_address

if TYPE_CHECKING:
    from multidict import CIMultiDictProxy

TOKEN_VARIABLE = "ALOHA_ACT_CONSOLE_TOKEN"  # not an argument, which every user could see in `ps`
MIN_TOKEN_LENGTH = 16
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d+)?")


def check_listen_address(host: str) -> None:
    """Raise `UserError` unless this machine can listen on `host`."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, 0, flags=socket.AI_PASSIVE)[0]
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        raise UserError(f"the console cannot listen on {host}: {error}") from None


def _resolve_token(host: str) -> str:
    """Return the token in `TOKEN_VARIABLE`, or else a random one, or "" if `host` is loopback."""
    token = os.environ.get(TOKEN_VARIABLE, "")
    if token and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise UserError(
            f"{TOKEN_VARIABLE} needs at least {MIN_TOKEN_LENGTH} printable ASCII characters"
        )
    return token or ("" if is_loopback(host) else secrets.token_urlsafe(MIN_TOKEN_LENGTH))


class Access:
    """The access rules of a console that listens on `host`."""

    def __init__(self, host: str) -> None:
        self.host = host.lower()
        self.token = _resolve_token(self.host)
        try:
            family, *_, address = socket.getaddrinfo(host, 0)[0]
            with socket.socket(family) as probe:
                probe.bind(address)
        except (OSError, UnicodeError):
            raise UserError(f"the console's host '{host}' is no address of this machine") from None

    def format_url(self, port: int) -> str:
        """Return the console's URL, with the token if one is required."""
        address = parse_ip_address(self.host)
        name = socket.gethostname() if address and address.is_unspecified else self.host
        name = f"[{name}]" if ":" in name else name
        query = f"?token={quote(self.token, safe='')}" if self.token else ""
        return f"http://{name}:{port}/{query}"

    def get_rejection_reason(self, headers: "CIMultiDictProxy[str]", is_websocket: bool) -> str:
        """Return why a request with `headers` is forbidden, or "" if it is allowed.

        `Host` may have any port, since a tunnel's port may differ. `Origin` must match `Host`.
        """
        host = ",".join(headers.getall("Host", ())).lower()
        match = _HOST_HEADER.fullmatch(host)
        if not match or not self._is_allowed_host(match[1] or match[2]):
            return "The Host header is not a name of this console. Use the address that it printed."
        origins, site, destination = (
            list(headers.getall(name, ()))
            for name in ("Origin", "Sec-Fetch-Site", "Sec-Fetch-Dest")
        )
        is_embedded = site in (["cross-site"], ["same-site"]) and destination != ["document"]
        if is_embedded or ((origins or is_websocket) and origins != [f"http://{host}"]):
            return "Only the console's own page may connect."
        return ""

    def is_valid_token(self, token: str) -> bool:
        """Return whether `token` matches, or no token is required."""
        encoded = token.encode(errors="surrogatepass")
        return not self.token or hmac.compare_digest(encoded, self.token.encode())

    def _is_allowed_host(self, name: str) -> bool:
        """Return whether `name` is this machine's. DNS rebinding cannot use an IP address."""
        if is_loopback(self.host) or is_loopback(name):
            return is_loopback(name)
        hostname = socket.gethostname().lower()
        return (
            name in (self.host, hostname, f"{hostname}.local") or parse_ip_address(name) is not None
        )
