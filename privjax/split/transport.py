"""gRPC on both sides, with the rules for who may talk without TLS."""

import dataclasses
import hmac
import ipaddress
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from privjax.data.paths import local_path
from privjax.split.messages import MAX_BYTES, REQUESTS, Message, checked_reply, decode, encode

_SERVICE = "privjax.Split1"
_MIN_TOKEN_LENGTH = 16
_SIZES = [(f"grpc.max_{way}_message_length", MAX_BYTES) for way in ("send", "receive")]
_PINGS = [
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
]


@dataclasses.dataclass(frozen=True)
class Server:
    """Where a client finds its server. A plain "HOST:PORT" stands for `Server("HOST:PORT")`.

    Attributes:
      token: the server's secret. Any host but loopback needs one, and is reached by TLS.
      ca: a PEM file of the authority that signed the server's certificate, if not a public one.
      patience: seconds without an answer after which the server counts as dead.
      local_share: the share of the steps that the client takes alone, before it sends anything.
    """

    address: str
    token: str | None = dataclasses.field(default=None, repr=False)
    ca: str | Path | None = None
    patience: float = 30.0
    local_share: float = 0.75

    def __post_init__(self) -> None:
        host, _, port = self.address.rpartition(":")
        if not (host and port.isdigit()):
            raise ValueError(f"the server must be given as HOST:PORT; got {self.address!r}")
        if not (is_loopback(host) or self.token):
            raise ValueError(f"{host} is not this machine, so the server needs a token")
        if not 0 <= self.local_share <= 1:
            raise ValueError(f"local_share must be between 0 and 1; got {self.local_share!r}")


class Channel:
    """A connection that retries until the server's `patience` runs out."""

    def __init__(self, server: Server | str) -> None:
        import grpc

        self.server = server = Server(server) if isinstance(server, str) else server
        local = is_loopback(server.address.rpartition(":")[0])
        options = [
            *_SIZES,
            *_keepalive(server.patience),
            ("grpc.enable_http_proxy", int(not local)),
        ]
        options += [(f"grpc.{kind}_reconnect_backoff_ms", 500) for kind in ("initial", "max")]
        if local and not server.ca:
            self._channel = grpc.insecure_channel(server.address, options)
        else:
            tls = grpc.ssl_channel_credentials(
                local_path(server.ca).read_bytes() if server.ca else None
            )
            self._channel = grpc.secure_channel(server.address, tls, options)
        self._calls = {name: self._channel.unary_unary(f"/{_SERVICE}/{name}") for name in REQUESTS}
        self._metadata = [("authorization", f"Bearer {server.token}")] if server.token else None

    def call(self, name: str, **request: Any) -> Message:
        import grpc

        blob, deadline = encode(request), time.monotonic() + self.server.patience
        while True:
            try:
                timeout = min(deadline - time.monotonic(), self.server.patience / 2)
                return checked_reply(name, decode(self._calls[name](blob, timeout, self._metadata)))
            except grpc.RpcError as error:
                if error.code().name not in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED"):
                    kind = PermissionError if error.code().name == "UNAUTHENTICATED" else ValueError
                    raise kind(f"{self.server.address} refused: {error.details()}") from None
                if time.monotonic() + 0.2 > deadline:
                    raise ConnectionError(
                        f"the server at {self.server.address} has not answered for "
                        f"{self.server.patience:g} s ({error.details()})"
                    ) from None
            time.sleep(0.1)

    def close(self) -> None:
        self._channel.close()


def listen(
    answer: Callable[[str, Message], Message],
    host: str,
    port: int,
    token: str | None,
    tls: tuple[bytes, bytes] | None,
) -> tuple[Any, str]:
    """A started gRPC server and its address. `tls` is a private key and a certificate chain."""
    import grpc

    if not (is_loopback(host) or (token and tls)):
        raise ValueError(f"listening on {host} needs a certificate, its key and a token")
    if token is not None and not (len(token) >= _MIN_TOKEN_LENGTH and token.isascii()):
        raise ValueError(f"the token must have at least {_MIN_TOKEN_LENGTH} ASCII characters")

    def handler(name: str) -> Any:
        def handle(blob: bytes, context: Any) -> bytes:
            shown = dict(context.invocation_metadata()).get("authorization", "")
            if token and not hmac.compare_digest(shown.encode(), f"Bearer {token}".encode()):
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")
            try:
                return encode(answer(name, decode(blob)))
            except ValueError as error:
                return context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:1000])

        return grpc.unary_unary_rpc_method_handler(handle)

    service = grpc.method_handlers_generic_handler(_SERVICE, {n: handler(n) for n in REQUESTS})
    options = [*_SIZES, *_keepalive(Server.patience), ("grpc.so_reuseport", 0)]
    server = grpc.server(ThreadPoolExecutor(8), [service], options=options)
    host = f"[{host}]" if ":" in host and host[0] != "[" else host
    try:
        if tls:
            port = server.add_secure_port(f"{host}:{port}", grpc.ssl_server_credentials([tls]))
        else:
            port = server.add_insecure_port(f"{host}:{port}")
    except RuntimeError:
        raise OSError(
            f"cannot listen on {host}:{port}: the port is taken, the address is not this "
            "machine's, or the certificate does not match its key"
        ) from None
    server.start()
    return server, f"{host}:{port}"


def _keepalive(patience: float) -> list[tuple[str, int]]:
    """A connection that has died silently is dropped while there is still time to make another."""
    names = ("keepalive_time_ms", "keepalive_timeout_ms", "http2.ping_timeout_ms")
    return [
        *_PINGS,
        *((f"grpc.{name}", int(min(max(patience / 5, 1), 60) * 1000)) for name in names),
    ]


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
