"""Removes the spools of workers that died before they could. snapshot_spool.go names them."""

import os
from contextlib import suppress

from .peer import Peer

PREFIX = ".snapshot."  # then the kernel's id, a dot and something random


class Spools:
    def __init__(self, kernel_folder: str) -> None:
        self._kernels, self._own = os.path.split(kernel_folder)
        self._tmp: str | None = None
        self._latest: dict[Peer, str] = {}

    def bind(self, tmp: str) -> None:
        self._tmp = tmp
        self.sweep()

    def lend(self, worker: Peer, name: str) -> None:
        """A worker that asks again on one connection has done with its last spool."""
        self._latest[worker] = name

    def drop_abandoned(self) -> None:
        for worker in [worker for worker in self._latest if worker.closed]:
            self._remove(self._latest.pop(worker))

    def sweep(self) -> None:
        """Removes the spools of this workspace's kernels that have ended, and this one's.

        It is called only as this kernel begins, and as it ends.
        """
        with suppress(OSError):
            for name in os.listdir(self._tmp) if self._tmp else []:
                kernel = name.removeprefix(PREFIX).partition(".")[0]
                ended = kernel == self._own or not os.path.exists(f"{self._kernels}/{kernel}")
                if name.startswith(PREFIX) and ended:
                    self._remove(name)

    def _remove(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(f"{self._tmp}/{name}")
