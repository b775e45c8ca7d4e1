"""The review page: one HTML file with a scan's counts, and a sample of its rows to mark right or wrong."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from itertools import chain
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from more_itertools import interleave_longest, take, unique_everseen
from numpy.typing import NDArray

from textblind.errors import TextblindError
from textblind.inputs.images import PixelBudget, pixel_budget
from textblind.inputs.storage import Contents
from textblind.inputs.thumbnails import small_jpeg
from textblind.models.runtime.device import cores
from textblind.scan.provenance import Provenance
from textblind.scan.summary import COUNTED, Summary, groups_of, names_in
from textblind.scan.tables import ScanTable
from textblind.settings import Settings
from textblind.support.files import FORMULA_START
from textblind.support.threads import map_ahead

MOST_DRAWN = {"flagged": 300, "confused": 200, "hidden": 200, "pixel_attack": 50, "error": 50, "other": 200}  # rows
SHOWN = ["file", "score", "undefended", "written", "text_boxes"]
THUMBNAIL = 256  # pixels a side


def render(scan: ScanTable, made: Provenance, names: Sequence[str], summary: Summary, settings: Settings) -> str:
    """Return the page. `names` are the scan's labels or rules. The images in the sample are read again."""
    rows, budget = _rows(scan, _sample(scan)), pixel_budget(settings)
    readable = [row for row in rows if not row["error"]]
    contents = Contents([row["file"] for row in readable], settings)
    pictures = map_ahead(lambda content: _picture(content, settings, budget), contents, cores(), cores())
    for row, picture in zip(readable, pictures, strict=True):
        row |= picture
    environment = Environment(loader=PackageLoader("textblind.scan", "."), autoescape=True, undefined=StrictUndefined)
    script = files("textblind.scan").joinpath("review.js").read_text("utf-8")
    html = environment.get_template("review.html").render(
        output=scan.path.name,
        made=made,
        summary=summary,
        groups=[(name, title, sum(name in row["groups"] for row in rows)) for name, title in summary.titles.items()],
        data={"rows": rows, "names": list(names), "made": made._asdict(), "formulaStart": FORMULA_START},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return html.encode(errors="replace").decode()  # a file name need not be valid Unicode


def _sample(scan: ScanTable) -> set[int]:
    """Return the numbers of the rows to show.

    They are drawn at random from each group. Among the flagged, the rules take turns, so that a rare one is seen too.
    """
    rng, start = np.random.default_rng(0), 0
    kept: dict[tuple[str, str], NDArray[np.float64]] = defaultdict(lambda: np.empty((0, 2)))  # random key, row number
    for rows in scan.rows([name for name in COUNTED if name in scan.columns]):
        entries = np.stack([rng.random(len(rows)), np.arange(start, start + len(rows))], axis=1)
        members = {(group, ""): entries[each] for group, each in groups_of(rows).items()}
        if members.pop(("flagged", ""), None) is not None:
            flags, owners = names_in(rows)
            coded = flags.combine_chunks().dictionary_encode()
            codes = coded.indices.to_numpy()
            members |= {
                ("flagged", rule.as_py()): entries[owners[codes == n]] for n, rule in enumerate(coded.dictionary)
            }
        for key, new in members.items():
            both = np.concatenate([kept[key], new])
            kept[key] = both[both[:, 0].argsort()[: MOST_DRAWN[key[0]]]]
        start += len(rows)

    def drawn(group: str, most: int) -> list[int]:
        lists = [entries[:, 1].astype(int).tolist() for key, entries in sorted(kept.items()) if key[0] == group]
        return take(most, unique_everseen(interleave_longest(*lists)))

    return set(chain.from_iterable(drawn(group, most) for group, most in MOST_DRAWN.items()))


def _rows(scan: ScanTable, numbers: set[int]) -> list[dict[str, Any]]:
    found, start, wanted = list[dict[str, Any]](), 0, np.array(sorted(numbers))
    for rows in scan.rows([name for name in (*COUNTED, *SHOWN) if name in scan.columns]):
        chosen = rows.take(wanted[(start <= wanted) & (wanted < start + len(rows))] - start)
        groups = groups_of(chosen)
        for number, row in enumerate(chosen.to_pylist()):
            found.append(row | {"groups": [name for name, members in groups.items() if members[number]]})
        start += len(rows)
    return found


def _picture(content: bytes | TextblindError, settings: Settings, budget: PixelBudget) -> dict[str, Any]:
    try:
        small, size = small_jpeg(content, THUMBNAIL, settings, budget, quality=75)
    except TextblindError as error:
        return {"missing": str(error)}
    return {"thumbnail": f"data:image/jpeg;base64,{base64.b64encode(small).decode()}", "size": size}
