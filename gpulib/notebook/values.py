"""Reading YAML as people type it: each value goes by the type of its parameter's default."""

import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yaml.parser import ParserError
from yaml.scanner import ScannerError

from gpulib.notebook.form import NotebookError

MAX_BYTES = 1_000_000
MAX_EXPANDED = 10_000_000
MAX_DEPTH = 20
NODE_SIZE = 8  # what a node weighs besides its text, so that empty ones count too

# The base loader leaves every scalar as text. YAML's own guesses read `no` and `010` wrongly.
LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
TRUTH = dict.fromkeys(["true", "yes", "on"], True) | dict.fromkeys(["false", "no", "off"], False)
NULLS = ("null", "none", "~")
NOTHING = ScalarNode("", "")
SHAPES = {ScalarNode: "a single value", SequenceNode: "a list", MappingNode: "a mapping"}
ADVICE = "Write a case as `- {name: value}`, and close every bracket and quote up to that line."


def compose(text: str) -> Node | None:
    """The YAML document's tree, or None if it is empty."""
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise NotebookError("it is over the limit of 1 MB. Split the notebook.")
    # Pasted text brings fences and no-break spaces, and editors indent with tabs. YAML takes none.
    text = re.sub(r"(?m)^```\w*", "", text.replace("\N{NO-BREAK SPACE}", " "))
    text = re.sub(r"(?m)^[ \t]*(-[ \t]+)?", lambda indent: indent[0].expandtabs(2), text)
    try:
        _check_limits(text)
        return yaml.compose(text, LOADER)
    except (ScannerError, ParserError) as error:  # their own words speak of tokens and flow nodes
        mark = error.problem_mark or error.context_mark
        raise NotebookError(f"line {mark.line + 1 if mark else 1}: not YAML. {ADVICE}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise NotebookError(f"not YAML: {str(error).splitlines()[0]}.") from None


def typed_value(text: str) -> Node:
    """One value from a field or a command line. What is not YAML is taken as plain text."""
    try:
        return compose(text) or NOTHING
    except NotebookError:
        return ScalarNode("", text)


class _Extent(NamedTuple):
    """What a node comes to once its aliases are written out."""

    size: int
    height: int  # levels of lists and mappings, 0 for a single value


@dataclass
class _Open:
    """A list or mapping whose end has yet to come."""

    anchor: str | None
    size_before: int
    tallest_child: int = 0


def _check_limits(text: str) -> None:
    """Refuse a document that is too deep or too large once its aliases are written out.

    With `&a [x, x]`, `&b [*a, *a]`, `&c [*b, *b]` and so on, each short line doubles the document.
    So nothing is built here: an alias just adds the extent that was noted for its anchor.
    """
    size = 0
    opened: list[_Open] = []
    anchors: dict[str | None, _Extent] = {}
    for event in yaml.parse(text, LOADER):
        line = event.start_mark.line + 1 if event.start_mark else 1
        height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append(_Open(event.anchor, size))
            size += NODE_SIZE
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = opened.pop()
            height = closed.tallest_child + 1
            anchors[closed.anchor] = _Extent(size - closed.size_before, height)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = _Extent(NODE_SIZE + len(event.value), 0)
            size += NODE_SIZE + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise NotebookError(f"line {line}: *{event.anchor} names no finished anchor.")
            size += anchors[event.anchor].size
            height = anchors[event.anchor].height
        if opened:
            opened[-1].tallest_child = max(opened[-1].tallest_child, height)
        if len(opened) + height > MAX_DEPTH:
            raise NotebookError(f"line {line}: it nests past the limit of {MAX_DEPTH} levels.")
        if size > MAX_EXPANDED:
            raise NotebookError(f"line {line}: its aliases expand past the limit of 10 MB.")


def entries(node: MappingNode) -> list[tuple[str, Node]]:
    """A mapping's names and values, with those that `<<` merges in and it does not override."""
    own = []
    merged: dict[str, Node] = {}
    for key, value in node.value:
        if not isinstance(key, ScalarNode):
            raise ValueError(f"a name is {SHAPES[type(key)]}")
        if key.value != "<<":
            own.append((key.value.strip(), value))
            continue
        for base in value.value if isinstance(value, SequenceNode) else [value]:
            if not isinstance(base, MappingNode):
                raise ValueError("`<<` merges only mappings")
            merged = dict(entries(base)) | merged
    given = {name.casefold() for name, _ in own}
    return [(name, value) for name, value in merged.items() if name.casefold() not in given] + own


def convert(node: Node, default: Any) -> Any:
    """The value that `node` means for a parameter with this default. Raises ValueError."""
    if isinstance(node, SequenceNode) and isinstance(default, list | tuple | None):
        uniform = default and len({type(item) for item in default}) == 1
        items = [convert(item, default[0] if default and uniform else None) for item in node.value]
        return tuple(items) if isinstance(default, tuple) else items
    if isinstance(node, MappingNode) and isinstance(default, dict | None):
        return {name: convert(item, (default or {}).get(name)) for name, item in entries(node)}
    if not isinstance(node, ScalarNode):
        raise ValueError(f"is {SHAPES[type(node)]}, but its default is {default!r}")
    text, quoted = node.value, bool(node.style)
    if not text and not quoted:
        raise ValueError("has no value")
    if not quoted and text[0] in "‘“" and text[-1] in "’”":
        text, quoted = text[1:-1], True
    if isinstance(default, str):
        return text
    if not quoted and text.lower() in NULLS:
        return None
    if default is None:
        return text if quoted else _guess(text)
    if isinstance(default, list | tuple | dict):
        example = "{name: value}" if isinstance(default, dict) else "[1, 2]"
        raise ValueError(
            f"is {text!r:.60}, but its default is {default!r}. Use brackets, as in {example}"
        )
    return _scalar(text.strip(), type(default))


def _guess(text: str) -> Any:
    if text.lower() in TRUTH:
        return TRUTH[text.lower()]
    try:
        return _scalar(text, int if re.fullmatch(r"[-+]?[\d_]+|0[xX]\w+", text) else float)
    except ValueError:
        return text


def _scalar(text: str, kind: type) -> Any:
    plain = text.lower().replace("\N{MINUS SIGN}", "-")
    try:
        if kind is bool:
            return (TRUTH | {"1": True, "0": False})[plain]
        if kind is not int:
            return float(re.sub(r"\.(?=inf|nan)", "", plain))
        number = Decimal(int(plain[:90], 16) if re.match(r"[-+]?0x", plain) else plain)
        if number.adjusted() < 100 and number == number.to_integral_value():
            return int(number)
    except (KeyError, ValueError, InvalidOperation, OverflowError):
        pass
    wanted = {bool: "true or false", int: "a whole number, such as 1000"}
    raise ValueError(f"is {text!r:.60}, but must be {wanted.get(kind, 'a number, such as 0.5')}")
