"""Lets a fault begin at the moment when a server gets a request."""

import threading


class Cue:
    def __init__(self):
        self._armed = False
        self._lock = threading.Lock()
        self._arrived = threading.Event()
        self._released = threading.Event()

    def arm(self):
        """Have the next request wait for `release`."""
        with self._lock:
            self._arrived.clear()
            self._released.clear()
            self._armed = True

    def has_arrived(self):
        return self._arrived.is_set()

    def release(self):
        with self._lock:
            self._armed = False
            self._released.set()

    def arrive(self):
        """Announce a request. A server calls this before it decides how to answer."""
        with self._lock:
            if not self._armed:
                return
            self._arrived.set()
        self._released.wait()
