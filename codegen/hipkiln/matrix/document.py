"""A YAML file as a graph of nodes that know their lines, and the mistakes found in it.

Nothing is constructed from the nodes, so every scalar stays the text that was written: `"64"` and
`64` are alike, `off` is no boolean and `064` is not octal.
"""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, NoReturn

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yaml.reader import ReaderError

from hipkiln.errors import InputError, suggest
from hipkiln.library.limited_read import read_limited

MAX_FILE_BYTES = 1 << 20
MAX_NODES = 100_000  # With every alias expanded. Reading that many takes over a second.
MAX_DEPTH = 32  # Also with every alias expanded.
MAX_SCALAR_CHARACTERS = 1000
MAX_MISTAKES = 100

_MAX_REPEATED_MISTAKES = 2_000  # Each costs a search for the nearest spelling.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|seq|map|merge)")
_MERGE_TAG = "tag:yaml.org,2002:merge"
_NULL_TAG = "tag:yaml.org,2002:null"


class Field(NamedTuple):
    key: Node
    value: Node


class _Extent(NamedTuple):
    nodes: int
    depth: int


def line_of(node: Node) -> int:
    return int(node.start_mark.line) + 1


def text_of(node: Node) -> str | None:
    return node.value.strip() if isinstance(node, ScalarNode) else None


def describe(node: Node) -> str:
    if isinstance(node, ScalarNode):
        return repr(node.value) if node.value else "nothing"
    kind = "list" if isinstance(node, SequenceNode) else "mapping"
    return f"a {kind}" if node.value else f"an empty {kind}"


class Mistakes:
    """Collects what is wrong with one file, so that it is all reported at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._found: Counter[tuple[int, str]] = Counter()  # An alias repeats its anchor's mistakes.

    def add(self, line: int, cause: str, column: int | None = None) -> None:
        self._found[line, f"{column}: {cause}" if column else f" {cause}"] += 1
        if len(self._found) >= MAX_MISTAKES or self._found.total() >= _MAX_REPEATED_MISTAKES:
            raise InputError(f"{self._report()}\nstopped here; there may be more") from None

    def stop(self, line: int, cause: str) -> NoReturn:
        """Report a mistake after which nothing more can be read."""
        self.add(line, cause)
        raise InputError(self._report()) from None

    def raise_any(self) -> None:
        if self._found:
            raise InputError(self._report())

    def _report(self) -> str:
        found = sorted(self._found, key=lambda mistake: mistake[0])
        lines = [f"{self._path}:{line}:{cause}" for line, cause in found]
        return "\n".join(lines if len(lines) == 1 else [f"{len(lines)} mistakes", *lines])


class Document:
    """Its readers note a mistake and return what is still usable, so that checking goes on."""

    def __init__(self, path: Path) -> None:
        self.mistakes = Mistakes(path)
        too_large = f"is too large: the limit for a matrix is {MAX_FILE_BYTES:,} bytes"
        self._content = read_limited(path, MAX_FILE_BYTES, too_large)
        self.root = _compose(self._content, self.mistakes)

    def mistake(self, node: Node, cause: str) -> None:
        self.mistakes.add(line_of(node), cause)

    def mistake_within(self, node: Node, offset: int, cause: str) -> None:
        """At that character of a scalar. YAML changes only the blanks in it, escapes aside."""
        line, column = node.start_mark.line, node.start_mark.column
        if isinstance(node, ScalarNode):
            start = (line + 1, 0) if node.style in ("|", ">") else (line, column + bool(node.style))
            lines = self._content.decode("utf-8-sig", "replace").splitlines()
            places = [
                (number, each.start())
                for number, text in enumerate(lines[line : node.end_mark.line + 1], line)
                for each in re.finditer(r"\S", text)
                if (number, each.start()) >= start
            ]
            before = len(re.findall(r"\S", node.value[:offset]))
            line, column = places[before] if before < len(places) else (line, column)
        self.mistakes.add(line + 1, cause, column + 1)

    def items(self, node: Node, what: str) -> list[Node]:
        """The items of a list. A lone value is a list of one."""
        if not isinstance(node, SequenceNode):
            return [node]
        if not node.value:
            self.mistake(node, f"{what} is an empty list; give it at least one value")
        return list(node.value)

    def fields(self, node: Node, what: str) -> dict[str, Field] | None:
        """A mapping's fields. Its own beat those merged in with `<<`, where the first wins."""
        if not isinstance(node, MappingNode):
            self.mistake(node, f"{what} must be a mapping (key: value), not {describe(node)}")
            return None
        own: dict[str, Field] = {}
        merged: dict[str, Field] = {}
        for key, value in node.value:
            name = key.value if isinstance(key, ScalarNode) else None
            if key.tag == _MERGE_TAG:
                for source in self.items(value, "<<"):
                    for inherited, field in (self.fields(source, "what << merges") or {}).items():
                        merged.setdefault(inherited, field)
            elif not name:
                self.mistake(key, f"a key must be a word, not {describe(key)}")
            elif name in own:
                first = line_of(own[name].key)
                self.mistake(key, f"duplicate key {name!r}; it is also on line {first}")
            else:
                own[name] = Field(key, value)
        return merged | own

    def check_keys(
        self, fields: dict[str, Field], known: Collection[str], what: str
    ) -> dict[str, Node]:
        """The values of the known keys. Any other key is a mistake."""
        for name, field in fields.items():
            if name not in known:
                advice = "put a space after the colon" if ":" in name else suggest(name, known)
                self.mistake(field.key, f"unknown key {name!r} in {what}; {advice}")
        return {name: field.value for name, field in fields.items() if name in known}


def _compose(content: bytes, mistakes: Mistakes) -> Node:
    try:
        _check_limits(content, mistakes)
        documents = yaml.compose_all(content, _LOADER)
        roots: list[Node] = [root for root in documents if root.tag != _NULL_TAG]
    except ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        mistakes.stop(line, f"{error.reason}; save the file as plain UTF-8 text")
    except yaml.MarkedYAMLError as error:
        _stop_at_syntax(error, content, mistakes)
    if not roots:
        mistakes.stop(1, "the file is empty; `hipkiln init` writes a starter matrix")
    if len(roots) > 1:
        mistakes.stop(
            line_of(roots[1]), "a second YAML document starts here; a matrix must be one document"
        )
    return roots[0]


def _stop_at_syntax(error: yaml.MarkedYAMLError, content: bytes, mistakes: Mistakes) -> NoReturn:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    cause = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    # The parser's words do not name the characters that nobody can see.
    for number, text in enumerate(content.decode(errors="replace").splitlines(), 1):
        if re.match(r"[ -]*\t", text):
            mistakes.add(number, "there is a tab in the indentation; YAML indents with spaces")
            if number == line:
                cause = ""
        elif "\N{NO-BREAK SPACE}" in text.partition("#")[0]:
            mistakes.add(number, "there is a no-break space; replace it with a plain one")
        elif number == line:
            cause += f", in {text.strip()[:80]!r}"
    if not cause:
        mistakes.raise_any()
    mistakes.stop(line, cause)


def _check_limits(content: bytes, mistakes: Mistakes) -> None:
    """Measure the graph from the parser's events: composing and walking it both recurse."""
    nodes = 0
    anchors: dict[str | None, _Extent] = {}
    opened: list[tuple[str | None, int]] = []  # Each collection's anchor, and the nodes before it.
    depths = [0]  # Of the deepest item so far: in the file, then in each open collection.
    for event in yaml.parse(content, _LOADER):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.ScalarEvent):
            nodes += 1
            anchors[event.anchor] = _Extent(1, 0)
            if len(event.value) > MAX_SCALAR_CHARACTERS:
                mistakes.stop(
                    line, f"this text is over the limit of {MAX_SCALAR_CHARACTERS} characters"
                )
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
            depths.append(0)
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchors[anchor] = _Extent(nodes - before, depths.pop() + 1)
            depths[-1] = max(depths[-1], anchors[anchor].depth)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                mistakes.stop(line, f"the alias *{event.anchor} is inside its own anchor")
            if event.anchor not in anchors:
                mistakes.stop(line, f"the alias *{event.anchor} has no &{event.anchor} above it")
            nodes += anchors[event.anchor].nodes
            depths[-1] = max(depths[-1], anchors[event.anchor].depth)
        if (tag := getattr(event, "tag", None)) and not _STANDARD_TAG.fullmatch(tag):
            mistakes.stop(line, f"a matrix cannot hold the YAML tag {tag!r}")
        if len(opened) + depths[-1] > MAX_DEPTH:
            mistakes.stop(line, f"nesting is over the limit of {MAX_DEPTH} levels")
        if nodes > MAX_NODES:
            mistakes.stop(
                line, f"the file is over the limit of {MAX_NODES:,} values, counting aliases"
            )
