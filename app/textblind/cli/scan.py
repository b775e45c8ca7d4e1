import json
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from textblind.cli import common, questions
from textblind.errors import InvalidInput
from textblind.support import extras
from textblind.support.files import stream_lines, write_atomically

if TYPE_CHECKING:
    from textblind.scan.questions import ScanQuestion
    from textblind.scan.summary import Summary

SOURCES = "Folders, images, URLs such as s3://BUCKET/PREFIX, or the outputs of scans that were made with --embed."
OUTPUT = "A .csv, .jsonl or .parquet file. If it exists, the scan goes on from where it stopped."
FILES_FROM = "A text file with one image's path or URL a line, or - for standard input."
RAY = "Run the model on this Ray cluster: its head's HOST:PORT, or auto."
SUMMARY_NAMES = 20  # the commonest labels or flags


def scan(
    output: Annotated[Path, typer.Option(dir_okay=False, help=OUTPUT)],
    sources: Annotated[list[str] | None, typer.Argument(metavar="SOURCE...", help=SOURCES)] = None,
    label: questions.Labels = None,
    labels_file: questions.LabelsFile = None,
    policy: common.PolicyFile = None,
    embed: Annotated[bool, typer.Option("--embed", help="Keep the embeddings, to search or to score later.")] = False,
    report: Annotated[Path | None, typer.Option(dir_okay=False, help="Also write a review page, in HTML.")] = None,
    files_from: Annotated[Path | None, typer.Option(exists=True, allow_dash=True, help=FILES_FROM)] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help=RAY)] = None,
    template: questions.Templates = None,
    defense: common.Defense = None,
    pixel_check: Annotated[bool | None, typer.Option(help=questions.PIXEL_CHECK)] = None,
    model: common.Model = None,
    circuit: common.CircuitFile = None,
    as_json: common.Json = False,
) -> None:
    """Write a table with a row for every image. Exits with 1 if some must be tried again by another run."""
    if bool(label or labels_file) + bool(policy) + embed != 1 or (template and not (label or labels_file)):
        raise InvalidInput("Give one of: labels (--label or --labels-file, with any --template), --policy, or --embed.")
    if not (sources or files_from):
        raise InvalidInput("Name a folder, an image or a bucket to scan, or give --files-from.")
    _check_targets(output, report)
    if ray:
        extras.require("ray")

    from textblind.classify.classifier import Classifier
    from textblind.inputs import storage
    from textblind.scan import review
    from textblind.scan.provenance import Provenance
    from textblind.scan.scan import Scan
    from textblind.scan.summary import Summary
    from textblind.scan.tables import SUFFIXES, ScanTable
    from textblind.scan.worklist import temporary_worklist

    sources, table, settings = sources or [], ScanTable.at(output), common.settings(model=model, circuit=circuit)
    question = _question(label, labels_file, template, policy, output)
    stored = [
        ScanTable.at(Path(each)) for each in sources if each.lower().endswith(SUFFIXES) and not Path(each).is_dir()
    ]
    if stored and (files_from or len(stored) < len(sources) or any(map(storage.is_url, sources))):
        raise InvalidInput(
            f"{stored[0].path.name} is taken for stored embeddings, which are scored from local files "
            "and not in the same run as images. To scan a folder, name the folder."
        )
    for source in [] if stored else sources:
        storage.check_source(source)

    with ExitStack() as stack:
        stack.enter_context(table.locked())
        worklist, cluster = stack.enter_context(temporary_worklist()), None
        if ray and not stored:
            from textblind.scan.cluster import connected

            cluster = stack.enter_context(connected(ray))
        classifier, started = common.load(Classifier, settings), time.monotonic()
        asked: Any = defense and defense.value
        made = Provenance.choose(classifier, question.id, stored, asked, pixel_check)
        with common.progress("Scanning") as progress:
            run = Scan(table, worklist, question, classifier, made, progress)
            if stored:
                run.add_stored(stored)
            else:
                run.add_images(sources, _listed(files_from), cluster)
            progress("finishing the output", None)
            table.finish()
            summary = Summary.of(table)
            if report:
                progress("making the review page", None)
                write_atomically(report, review.render(table, made, question.names, summary, settings))
    figures = {"added": run.added, "postponed": run.postponed, "seconds": round(time.monotonic() - started, 1)}
    if as_json:
        print(json.dumps(figures | summary.model_dump()))
    else:
        _print_summary(output, summary, figures)
    if report:
        common.warn(f"Wrote {report}")
    if run.postponed:
        raise InvalidInput(f"{run.postponed:,} files could not be read now, and have no row. Run the scan again.")


def _check_targets(output: Path, report: Path | None) -> None:
    for target in filter(None, [output, report]):
        if target.parts[0].endswith(":") and target.parts[1:]:
            raise InvalidInput("A scan writes to local files. Copy them to the bucket afterwards.")
        common.check_writable(target)
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InvalidInput(f"The review page is HTML. End the name {report} in .html.")


def _question(
    label: list[str] | None, labels_file: Path | None, template: list[str] | None, policy: Path | None, output: Path
) -> ScanQuestion:
    from textblind.inputs.labels import LabelSet
    from textblind.inputs.policy import Policy
    from textblind.scan.formats import SEPARATOR
    from textblind.scan.questions import CheckPolicy, Classify, Embed
    from textblind.schemas import Question

    if policy:
        question = CheckPolicy(Policy.of(policy))
        if output.suffix.lower() == ".csv" and any(SEPARATOR in name for name in question.names):
            raise InvalidInput(f"In a CSV file {SEPARATOR} separates the flags. Take it out of the rules' names.")
        return question
    if label or labels_file:
        fields = common.given({"labels": questions.labels(label or [], labels_file), "templates": template})
        return Classify(LabelSet.of(Question.parse(fields), common.settings()))
    return Embed()


def _listed(file: Path | None) -> Iterator[str]:
    """Yield the names in a list of files. Spreadsheets and Windows' "Copy as path" put quotes around them."""
    for line in stream_lines(Path("/dev/stdin") if str(file) == "-" else file) if file else ():
        yield line[1:-1].replace('""', '"') if line[0] == line[-1] == '"' else line


def _print_summary(output: Path, summary: Summary, figures: dict[str, Any]) -> None:
    added = f"{figures['added']:,} were added now, in {figures['seconds']:,} s"
    print(common.printable(f"{output} has {summary.rows:,} rows. {added}."))
    groups = [(title, summary.groups[name]) for name, title in summary.titles.items() if name != "other"]
    for header, counts in ("Answer", summary.names.most_common(SUMMARY_NAMES)), ("Group", groups):
        if counts:
            common.print_table([header, "Images"], [[name, f"{count:,}"] for name, count in counts])
