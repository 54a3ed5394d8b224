"""One trial of a batch whose members take turns in a worker."""

from __future__ import annotations

import json
import os
import time

from corral._search.invoke import failure_of
from corral._train import trialcall

# The seconds between a member's checks of whether it has been cancelled.
_HEARTBEAT = 0.5


class Member(trialcall.Call):
    """Inside `with`, this is the current trial. An exception there ends only this member."""

    def __init__(self, batch: trialcall.Call, place: int) -> None:
        super().__init__(batch.task["members"][place], lambda _: False)
        self.batch, self.place, self._asked = batch, place, time.monotonic()

    def report(self, kind: str, value: str) -> None:
        if not self.ended and self.batch.tell(self.place, kind, value):
            raise trialcall.Stopped

    def leave(self, error: BaseException | None) -> None:
        self.ended = True
        self.batch.tell(self.place, "left", json.dumps(error and failure_of(error)))

    def __enter__(self) -> Member:
        trialcall.current = self
        os.environ.update(self.names)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if error:
            self.leave(error)
        elif not self.ended and time.monotonic() > self._asked + _HEARTBEAT:
            self._asked = time.monotonic()
            if self.batch.tell(self.place, "pulse", "null"):
                self.leave(None)
        return True
