"""Keeps the chief's windows until the other workers have had their shares."""

import threading

from .._executor import note, pulse
from .window import Window, WindowSize

WindowId = tuple[int, int]  # the number of a reading, and that of a window in it
_MOST_WINDOWS = 3
_WARNING_SECONDS = 60
_ENDED = Window(WindowSize(0, 1, True))


class WindowBuffer:
    def __init__(self, others: int) -> None:
        """`others` read every window. A coordinated worker is not among them: the chief waits while it fetches."""
        self._asked: dict[int, WindowId] = dict.fromkeys(range(1, others + 1), (0, 0))
        self._served = dict(self._asked)
        self._windows: dict[WindowId, Window] = {}
        self._latest: WindowId = (0, 0)
        self._change = threading.Condition()

    def add(self, window_id: WindowId, window: Window) -> None:
        with self._change:
            waited = 0
            while not self._change.wait_for(lambda: len(self._windows) < _MOST_WINDOWS, 1):
                pulse()
                if (waited := waited + 1) == _WARNING_SECONDS:
                    note("Waiting for the other workers. They must all read their feeds and streams in the same order.")
            self._windows[window_id], self._latest = window, window_id
            self._drop_old()

    def fetch(self, window_id: WindowId, share: int, seconds: float) -> Window | None:
        """None if the chief has not come so far in time."""
        with self._change:
            if share in self._asked:
                self._asked[share] = window_id
                self._drop_old()
            if not self._change.wait_for(lambda: self._latest >= window_id, seconds):
                return None
            if share in self._served:
                self._served[share] = window_id
                self._change.notify_all()
            return self._windows.get(window_id, _ENDED)

    def windows(self) -> list[Window]:
        with self._change:
            return list(self._windows.values())

    def wait_until_served(self, seconds: float) -> None:
        with self._change:
            self._change.wait_for(lambda: all(each >= self._latest for each in self._served.values()), seconds)

    def _drop_old(self) -> None:
        oldest = min(*self._asked.values(), self._latest) if self._asked else self._latest
        self._windows = {window_id: window for window_id, window in self._windows.items() if window_id >= oldest}
        self._change.notify_all()
