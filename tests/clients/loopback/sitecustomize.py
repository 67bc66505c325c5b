"""Ends the process before it looks up or connects to another machine. Telemetry would catch an exception."""

import os
import sys


def _check(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0] if "get" in event else arguments[1][0]
        if host not in ("127.0.0.1", b"127.0.0.1"):
            print(f"A connection to {host} was attempted.", file=sys.stderr, flush=True)
            os._exit(70)


sys.addaudithook(_check)
