"""Progress of a mining run, as a stage's name and the share of the whole that is done."""

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import NamedTuple

Report = Callable[[str, float], None]  # may raise, to stop the run


class Stage(NamedTuple):
    report: Report
    name: str
    start: float
    end: float

    def over[Batch: Sized](self, batches: Iterable[Batch], total: int) -> Iterator[Batch]:
        done = 0
        for batch in batches:
            self.report(self.name, self.start + (self.end - self.start) * done / total)
            yield batch
            done += len(batch)


def stages(report: Report, **work: float) -> dict[str, Stage]:
    """Share the range from 0 to 1 among stages, by their rough amounts of work."""
    total, done, result = sum(work.values()), 0.0, {}
    for name, amount in work.items():
        result[name] = Stage(report, name, done / total, (done + amount) / total)
        done += amount
    return result
