"""Times each case of a suite, prints its line, and ends with the means of each family."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import NamedTuple, Protocol, TypeVar

from benchmarks.contest import Contestant, Pace, UnsupportedError, WrongResultError, race
from benchmarks.disturbance import BusyMachineError
from benchmarks.onednn.library import RefusedError
from benchmarks.report import Report, microseconds


class Labelled(Protocol):
    family: str  # cases that share a geometric mean
    label: str


_Case = TypeVar("_Case", bound=Labelled)


class Heat(NamedTuple):
    """Contestants whose results have been checked."""

    ours: Contestant
    theirs: Sequence[Contestant]
    share_of_limit: Callable[[float], tuple[float, str]] | None  # given our seconds; None if the peer is the limit


class Score(NamedTuple):
    case: Labelled
    seconds: float
    peer_seconds: float

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.seconds


class Scoreboard:
    def __init__(self, report: Report, pace: Pace) -> None:
        self.report, self.pace = report, pace
        self.scores: list[Score] = []

    def run(self, cases: Sequence[_Case], prepare: Callable[[_Case], Heat]) -> None:
        report, width = self.report, max(len(case.label) for case in cases)
        if self.pace.rounds:
            report.columns(f"{'':{width}} {'lanewise':>13} {'peer':>13} speedup  our share  peer's form")
        for case in cases:
            try:
                self._time(case, prepare(case), width)
            except WrongResultError as error:
                report.failure(case.label, error)
            except (UnsupportedError, RefusedError, BusyMachineError) as error:
                report.line("skip", f"{case.label}  skipped: {error}", problem=case.label, reason=str(error))
        self._summarise()
        if left_out := len(cases) - len(self.scores):
            report.line("left out", f"{left_out} of {len(cases)} were not timed, and are in no mean", layers=left_out)

    def _time(self, case: Labelled, heat: Heat, width: int) -> None:
        if not self.pace.rounds:
            self.report.line("checked", f"{case.label:{width}} right", problem=case.label)
            return
        ours, *others = race([heat.ours, *heat.theirs], self.pace)
        theirs, form = min(zip(others, (contestant.name for contestant in heat.theirs), strict=True))
        share, limit = heat.share_of_limit(ours) if heat.share_of_limit else (theirs / ours, form)
        self.scores.append(score := Score(case, ours, theirs))
        self.report.line(
            "layer",
            f"{case.label:{width}} {microseconds(ours)} {microseconds(theirs)} {score.speedup:6.2f}x "
            f"{share:5.0%} {limit}  {form}",
            problem=case.label,
            family=case.family,
            seconds=ours,
            peer_seconds=theirs,
            speedup=score.speedup,
            share=share,
            limit=limit,
            peer_form=form,
        )

    def _summarise(self) -> None:
        groups = defaultdict(list)
        for score in self.scores:
            groups[score.case.family].append(score)
        if len(groups) > 1:
            groups["all"] = self.scores
        for name, scores in groups.items():
            mean, worst = geometric_mean(score.speedup for score in scores), min(scores, key=lambda s: s.speedup)
            self.report.line(
                "summary",
                f"{name}: geometric mean {mean:.2f}x over {len(scores)}; "
                f"worst {worst.speedup:.2f}x, {worst.case.label}",
                family=name,
                layers=len(scores),
                geometric_mean=mean,
                worst_speedup=worst.speedup,
                worst_problem=worst.case.label,
            )
