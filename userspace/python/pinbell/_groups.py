"""The member API of a group that `pinbell launch` has started."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from pinbell import _core
from pinbell._core import GroupChanged, Unavailable
from pinbell._slices import Server

Result = TypeVar("Result")


def _check_note(note: str) -> str:
    if not isinstance(note, str):
        raise TypeError(f"note is a {type(note).__name__}; expected a str")
    return note


class Group:
    """Joins, and blocks until every rank has joined. Rank 0 is the coordinator.

    After a member fails, calls raise GroupChanged until reform().
    """

    def __init__(self) -> None:
        self._group = _core.Group()
        self.rank: int = self._group.rank
        self.size: int = self._group.size

    @property
    def epoch(self) -> int:
        """Starts at 1, and is incremented each time the group forms again."""
        return self._group.epoch

    @property
    def replacements(self) -> int:
        """The number of members replaced before this epoch began."""
        return self._group.replacements

    @property
    def last_checkpoint(self) -> str | None:
        """The last note that any member passed to checkpointed() before this epoch began."""
        return self._group.last_checkpoint

    def server(self) -> Server:
        """Creates a Server that the other members can connect to."""
        device, address = self._group.server_options()
        return Server(device=device, address=address)

    def barrier(self) -> None:
        self._group.barrier()

    def exchange(self, note: str) -> list[str]:
        """All-gather: returns each member's `note`, of up to 256 bytes, indexed by rank."""
        return self._group.exchange(_check_note(note))

    def check(self) -> None:
        """Raises GroupChanged if the epoch has ended. Never blocks."""
        self._group.check()

    def reform(self) -> None:
        """Blocks until every rank has joined a new epoch."""
        self._group.reform()

    def run(self, work: Callable[[], Result]) -> Result:
        """Calls `work`, and again after each change, until it has returned in every member.

        Unavailable counts as a group change if a member has been replaced.
        """
        while True:
            try:
                result = work()
                self.barrier()
            except GroupChanged:
                self.reform()
            except Unavailable:
                before = self.replacements
                self.reform()
                if self.replacements == before:
                    raise
            else:
                return result

    def checkpointed(self, note: str = "") -> None:
        """Reports a checkpoint to the launcher, which resets its attempt count."""
        self._group.checkpointed(_check_note(note))
