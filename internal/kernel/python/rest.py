"""Decides when a kernel that runs no cell may end, and when it must."""

import time

from . import limits

# A worker that has attached is about to send a cell, which would be UNKNOWN if the kernel left now.
_HOLD_SECONDS = 60.0


class Rest:
    def __init__(self, idle_timeout: float) -> None:
        self._idle_timeout = idle_timeout
        self._held_until = 0.0
        self._awaited = ""
        self._awaited_until = 0.0
        self._saved = False
        # Until it has run a cell, it holds nothing that is not elsewhere too.
        self._leave_at = time.monotonic() + min(idle_timeout, _HOLD_SECONDS)

    def used(self) -> None:
        """The kernel now holds something that is in no snapshot."""
        self._saved = False
        self._leave_at = time.monotonic() + self._idle_timeout

    def hold(self) -> None:
        self._held_until = time.monotonic() + min(self._idle_timeout, _HOLD_SECONDS)

    def await_cell(self, cell_id: str) -> None:
        """The ledger names the kernel for a cell that has not come. No snapshot ends this wait."""
        self._awaited, self._awaited_until = cell_id, time.monotonic() + self._idle_timeout

    def cell_came(self, cell_id: str) -> None:
        if cell_id == self._awaited:
            self._awaited_until = 0.0

    def saved(self, grace: float | None) -> None:
        self._saved, self._held_until = True, 0.0
        if grace is not None:
            self._leave_at = time.monotonic() + grace

    def may_end(self) -> bool:
        return self._saved and time.monotonic() >= max(self._held_until, self._awaited_until)

    def deadline(self, unacknowledged: bool) -> float:
        patience = limits.UNACKNOWLEDGED_SECONDS if unacknowledged and not self._saved else 0
        return max(self._leave_at + patience, self._held_until, self._awaited_until)
