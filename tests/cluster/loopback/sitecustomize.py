"""Keeps each Python process of a test cluster on loopback, and records any attempt to leave."""

import os
import sys


def _audit(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else "127.0.0.1"
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host != "127.0.0.1":
        with open(os.environ["STRAYS"], "a") as stream:
            print(event, host, file=stream)
        raise OSError(f"{host} is not loopback")


sys.addaudithook(_audit)
