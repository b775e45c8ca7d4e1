"""Reads JSON or YAML as people write it."""

import json
from collections.abc import Iterable
from typing import Any

import yaml
from more_itertools import duplicates_everseen

from textblind.errors import InvalidInput, TooLarge, quoted

MOST_BYTES = 2**18


def parse(content: bytes | str) -> Any:
    """Read JSON if `content` starts with a bracket, and otherwise YAML. Raises `InvalidInput` or `TooLarge`."""
    if len(content) > MOST_BYTES:
        raise TooLarge(f"The text is over the limit of {MOST_BYTES // 1024} KB. Shorten it.")
    try:
        text = content if isinstance(content, str) else content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput("The file is not UTF-8 text. Save it again as UTF-8.") from None
    is_json = text.lstrip().startswith(("{", "["))
    try:
        return json.loads(text, object_pairs_hook=_without_repeats) if is_json else yaml.load(text, _TextLoader)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        cause = str(error)
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            cause = f"{error.problem}, in line {error.problem_mark.line + 1}"
        raise InvalidInput(f"The text is not valid {'JSON' if is_json else 'YAML'}: {cause}.") from None


class _TextLoader(yaml.BaseLoader):
    """Every value stays text: other loaders turn a rule named `no` into False, and the phrasing `007` into 7."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        return _without_repeats((str(name), value) for name, value in self.construct_pairs(node, deep))

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few lines of them can stand for billions of values
            raise yaml.MarkedYAMLError(problem="aliases are not supported", problem_mark=self.peek_event().start_mark)
        return super().compose_node(parent, index)


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    pairs = list(pairs)
    for name in duplicates_everseen(name for name, _ in pairs):
        raise InvalidInput(f"{quoted(name)} appears twice, and one would be lost. Merge or rename them.")
    return dict(pairs)
