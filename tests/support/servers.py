"""Runs a server of the standard library in a thread."""

import threading
from contextlib import contextmanager


@contextmanager
def serving(server):
    """Yield the server while it serves, and then close it.

    It is stopped first, even if the test fails or is skipped. The thread of a server that is only
    closed would keep a core busy for the rest of the session.
    """
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
