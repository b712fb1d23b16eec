"""Prints findings as they come, as plain lines or as one JSON object a line."""

import json
from dataclasses import dataclass, field

from lanewise.api.machine import describe


@dataclass
class Report:
    suite: str
    as_json: bool
    failed: bool = False
    records: list[dict[str, object]] = field(default_factory=list)

    def line(self, kind: str, text: str, **figures: object) -> None:
        self.records.append({"suite": self.suite, "kind": kind, **figures})
        print(json.dumps(self.records[-1]) if self.as_json else text, flush=True)

    def heading(self, peer: str) -> None:
        machine = dict(describe())
        facts = "{cpu}, {target}, threads: {threads}".format_map(machine)
        self.line("heading", f"{self.suite}, against {peer} ({facts})", peer=peer, machine=machine)

    def columns(self, text: str) -> None:
        if not self.as_json:
            print(text)

    def failure(self, problem: str, reason: Exception) -> None:
        self.failed = True
        self.line("failure", f"{problem}  WRONG: {reason}", problem=problem, reason=str(reason))


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:10.{2 if seconds < 1e-5 else 1}f} µs"
