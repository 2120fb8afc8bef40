"""A loopback forwarder between a proxy and PostgreSQL, which a test can slow down, silence or cut."""

import socket
import threading
import time
from contextlib import contextmanager, suppress


class Link:
    def __init__(self, port):
        self._target, self._sockets = ("127.0.0.1", port), []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.delay, self.is_down, self.swallows = 0, False, False
        self.cuts_after = ()  # once the server has been sent each of these in turn, the client gets no answer
        threading.Thread(target=self._accept, daemon=True).start()

    def url_for(self, url):
        return url.replace(f":{self._target[1]}/", f":{self.port}/")

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                with suppress(OSError):
                    self._join(client)

    def _join(self, client):
        if self.is_down:
            client.close()
            return
        server, muted = socket.create_connection(self._target), threading.Event()
        self._sockets += [client, server]
        if self.is_down:  # since the look above, so the cut has missed these
            _shut(client)
            _shut(server)
        for ends in ((client, server, muted, True), (server, client, muted, False)):
            ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, muted, is_question):
        with source, suppress(OSError):
            while (data := source.recv(2**16)) and not muted.is_set():
                if is_question:
                    time.sleep(self.delay)
                    if self.cuts_after and self.cuts_after[0] in data:
                        self.cuts_after = self.cuts_after[1:]
                        if not self.cuts_after:
                            muted.set()
                if not self.swallows:
                    sink.sendall(data)
        _shut(sink)

    def cut(self):
        while self._sockets:
            _shut(self._sockets.pop())

    @contextmanager
    def setting(self, **faults):
        usual = {name: getattr(self, name) for name in faults}
        vars(self).update(faults)
        if self.is_down:
            self.cut()
        try:
            yield
        finally:
            vars(self).update(usual)

    def close(self):
        _shut(self._listener)
        self._listener.close()
        self.cut()


def _shut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
