"""The part of the conformance suite's harness that every simulated cloud has: its calls, and its present fault."""

import contextlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Call:
    at: float
    method: str
    fields: dict


class Witness:
    def __init__(self, writes):
        self.calls, self.misbehaving = [], None
        self._writes = writes

    def requests(self):
        return len(self.calls)

    def count(self, *methods):
        return sum(call.method in methods for call in self.calls)

    def writes(self):
        return self.count(*self._writes)

    @contextlib.contextmanager
    def fault(self, fault):
        self.misbehaving = fault
        try:
            yield
        finally:
            self.misbehaving = None
