"""Split learning: the task head on a server, and all else with the client."""

from privjax.split.server import serve
from privjax.split.transport import Server

__all__ = ["Server", "serve"]
