"""An HTTP relay on loopback that counts a server's traffic, and can cut it off or change it."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Relay:
    def __init__(self, url):
        self.routes, self.bytes = [], 0
        self.before = lambda route: None
        """Called before a request is passed on. If it raises ConnectionError, the request is lost."""
        self.after = lambda route, body: body
        """Gives the reply's body. If it raises ConnectionError, the reply is lost."""
        relay = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                route, sent = self.path.rpartition("/")[2], self.rfile.read(int(self.headers["Content-Length"]))
                relay.routes.append(route)
                upstream = http.client.HTTPConnection(url.partition("://")[2])
                try:
                    relay.before(route)
                    upstream.request("POST", self.path, sent, dict(self.headers))
                    reply = upstream.getresponse()
                    body = relay.after(route, reply.read())
                except ConnectionError:
                    return
                finally:
                    upstream.close()
                relay.bytes += sum(map(len, (self.requestline, str(self.headers), sent, str(reply.headers), body)))
                self.send_response_only(reply.status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a client that has given up
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def cut(self, route, *, after):
        """Lose the next request to this route or, with `after`, its reply."""
        waiting = [route]

        def lose(asked, body=None):
            if asked in waiting:
                waiting.clear()
                raise ConnectionError
            return body

        setattr(self, "after" if after else "before", lose)

    def reset(self):
        self.routes, self.bytes = [], 0
        self.before, self.after = lambda route: None, lambda route, body: body

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
