"""One run of a scan: check what the output holds, find what it lacks, and add that."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from textblind.classify.classifier import Classifier
from textblind.errors import Conflict, InvalidInput, Unavailable
from textblind.inputs import storage
from textblind.scan.columns import PROVENANCE, schema_of
from textblind.scan.features import FEATURES, compile_if_worthwhile, features_of
from textblind.scan.provenance import EMBED, Provenance
from textblind.scan.questions import ScanQuestion
from textblind.scan.tables import ScanTable
from textblind.scan.worklist import Worklist

log = logging.getLogger(__name__)

Cluster = Callable[[Iterable[str], int, Classifier, Provenance], Iterator[pa.Table]]  # like `features_of`, elsewhere


class Scan:
    """Adds rows to `output`, each file's once. Raises `Conflict` if its rows were made in another way than `made`."""

    def __init__(
        self,
        output: ScanTable,
        worklist: Worklist,
        question: ScanQuestion,
        classifier: Classifier,
        made: Provenance,
        report: Callable[[str, float | None], None],
    ) -> None:
        self._output, self._worklist, self._classifier, self._made = output, worklist, classifier, made
        self._report, self._folders = report, list[Path]()
        self.earlier = self.added = self.postponed = 0
        for rows in output.rows(["file", *PROVENANCE]):
            made.check(output, rows)
            self.earlier += sum(worklist.mark_done(rows["file"].to_pylist()))
            report(f"{self.earlier:,} rows are done", None)
        next(output.rows(), None)  # finds a column that another program has changed now, and not after the work
        self._score = question.scorer(classifier, made)
        if output.columns not in ([], self._score(schema_of(FEATURES).empty_table()).column_names):
            raise Conflict(f"The columns of {output.path} have been changed. Name another output.")

    def add_images(self, sources: Sequence[str], listed: Iterable[str], cluster: Cluster | None = None) -> None:
        """Scan the images in `sources` and the `listed` ones, if they have no row yet.

        Those that `cluster` could not read are then tried here.
        """
        self._report("looking for images", None)
        self._folders = [path for path in map(storage.local_path, sources) if path and _has_entries(path)]
        total = self._worklist.add(chain(storage.pictures_at(sources), map(storage.name_of, listed)))
        if not (total or self.earlier):
            raise InvalidInput("There are no images to scan there.")
        if total and cluster:
            self._add(cluster(self._worklist.waiting(), total, self._classifier, self._made), total)
            total -= self.added
        self._report("getting the model ready", None)
        compile_if_worthwhile(self._classifier, total)
        self._add(features_of(self._worklist.waiting(), self._classifier, self._made), total)

    def add_stored(self, scans: Sequence[ScanTable]) -> None:
        """Score the embeddings of earlier scans, without reading any image."""
        wanted, total = self._made._replace(question=EMBED), 0
        for scan in scans:
            for rows in scan.rows(["file", *PROVENANCE]):
                wanted.check(scan, rows)
                total += self._worklist.add(rows["file"].to_pylist())
        self._add((rows for scan in scans for rows in scan.rows(FEATURES)) if total else (), total)

    def _add(self, tables: Iterable[pa.Table], total: int) -> None:
        started, done, self.postponed = time.monotonic(), 0, 0
        for features in tables:
            if "postponed" in features.column_names and len(late := features.filter(features["postponed"])):
                cause = f"{late['file'][0].as_py()!r}: {late['error'][0].as_py()}"
                log.warning("%d files are left for another try, such as %s", len(late), cause)
                features = features.filter(pc.invert(features["postponed"]))
                self.postponed += len(late)
            if features["error"].null_count < len(features):
                self._check_folders()
            is_new = self._worklist.mark_done(features["file"].to_pylist())
            if count := sum(is_new):
                self._output.append(self._score(features if all(is_new) else features.filter(is_new)))
                self.added, done = self.added + count, done + count
                rate = done / (time.monotonic() - started)
                left = timedelta(seconds=round((total - done - self.postponed) / rate))
                self._report(f"{done:,} of {total:,}, {rate:,.1f} a second, {left} left", done / total)

    def _check_folders(self) -> None:
        """Raise `Unavailable` if a drive has gone, before all its files are written down as missing."""
        if gone := next((folder for folder in self._folders if not _has_entries(folder)), None):
            raise Unavailable(f"{gone} has gone or become empty. When it is back, run the scan again.")


def _has_entries(folder: Path) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return any(entries)
    return False
