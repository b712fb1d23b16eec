"""Times each case of a suite, prints its line, and ends with the means of each family."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple, Protocol

from benchmarks.contest import QUICK, Contestant, Pace, UnsupportedError, WrongResultError, race
from benchmarks.disturbance import BusyMachineError
from benchmarks.report import Report, microseconds

_RETIMED_SHARE = 0.05
_SPEEDUP = operator.attrgetter("speedup")


class Labelled(Protocol):
    family: str  # cases that share a geometric mean
    label: str
    repeats: int  # how often its network has it


class Heat(NamedTuple):
    """Contestants whose results have been checked."""

    ours: Contestant
    theirs: Sequence[Contestant]
    share_of_limit: Callable[[float], tuple[float, str]] | None  # given our seconds


class Score(NamedTuple):
    case: Labelled
    seconds: float
    peer_seconds: float
    peer_form: str
    share: float | None = None
    limit: str | None = None

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.seconds


class Scoreboard:
    def __init__(self, report: Report, pace: Pace) -> None:
        self.report, self.pace = report, pace

    def run[Case: Labelled](self, cases: Sequence[Case], prepare: Callable[[Case], Heat]) -> None:
        self._show(cases, self._scores(cases, prepare, self.pace))

    def rank[Case: Labelled](self, cases: Sequence[Case], prepare: Callable[[Case], Heat]) -> None:
        """Among hundreds of quick timings the worst owe much to noise, so fresh and longer ones replace them."""
        if not self.pace.rounds:
            return self.run(cases, prepare)
        scores = sorted(
            self._scores(cases, lambda case: prepare(case)._replace(share_of_limit=None), QUICK), key=_SPEEDUP
        )
        worst = [score.case for score in scores[: math.ceil(_RETIMED_SHARE * len(scores))]]
        latest = {score.case: score for score in (*scores, *self._scores(worst, prepare, self.pace))}
        self._show(cases, sorted(latest.values(), key=_SPEEDUP))

    def _scores[Case: Labelled](
        self, cases: Sequence[Case], prepare: Callable[[Case], Heat], pace: Pace
    ) -> Iterator[Score]:
        for case in cases:
            try:
                heat = prepare(case)
                if pace.rounds:
                    yield _score(case, heat, pace)
                else:
                    self.report.line("checked", f"{case.label}  right", problem=case.label)
            except WrongResultError as error:
                self.report.failure(case.label, error)
            except (UnsupportedError, BusyMachineError) as error:
                self.report.line("skip", f"{case.label}  skipped: {error}", problem=case.label, reason=str(error))

    def _show(self, cases: Sequence[Labelled], scores: Iterable[Score]) -> None:
        report, width = self.report, max(len(case.label) for case in cases)
        if self.pace.rounds:
            report.columns(f"{'':{width}} {'lanewise':>13} {'peer':>13} speedup  our share  peer's form")
        families = defaultdict(list)
        for score in scores:
            families[score.case.family].append(score)
            self._show_score(score, width)
        timed = [score for family in families.values() for score in family]
        for name, family in {**families, **({"all": timed} if len(families) > 1 else {})}.items():
            self._summarise(name, family)
        if left_out := len(cases) - len(timed):
            report.line("left out", f"{left_out} of {len(cases)} were not timed, and are in no mean", layers=left_out)

    def _show_score(self, score: Score, width: int) -> None:
        figures = score._asdict()
        case, share = figures.pop("case"), f"{score.share:5.0%} {score.limit}" if score.limit else ""
        self.report.line(
            "layer",
            f"{case.label:{width}} {microseconds(score.seconds)} {microseconds(score.peer_seconds)} "
            f"{score.speedup:6.2f}x {share:10}  {score.peer_form}",
            problem=case.label,
            family=case.family,
            speedup=score.speedup,
            **figures,
        )

    def _summarise(self, name: str, scores: Sequence[Score]) -> None:
        mean, worst = geometric_mean(map(_SPEEDUP, scores)), min(scores, key=_SPEEDUP)
        text, totals = f"geometric mean {mean:.2f}x over {len(scores)}", {}
        if any(score.case.repeats > 1 for score in scores):
            ours = sum(score.seconds * score.case.repeats for score in scores)
            theirs = sum(score.peer_seconds * score.case.repeats for score in scores)
            text = f"weighted total {ours * 1e3:.2f} ms against {theirs * 1e3:.2f} ms, {theirs / ours:.2f}x; {text}"
            totals = {"seconds": ours, "peer_seconds": theirs, "weighted_speedup": theirs / ours}
        self.report.line(
            "summary",
            f"{name}: {text}; worst {worst.speedup:.2f}x, {worst.case.label}",
            family=name,
            layers=len(scores),
            geometric_mean=mean,
            worst_speedup=worst.speedup,
            worst_problem=worst.case.label,
            **totals,
        )


def _score(case: Labelled, heat: Heat, pace: Pace) -> Score:
    ours, *others = race([heat.ours, *heat.theirs], pace)
    theirs, form = min(zip(others, (contestant.name for contestant in heat.theirs), strict=True))
    return Score(case, ours, theirs, form, *(heat.share_of_limit(ours) if heat.share_of_limit else ()))
