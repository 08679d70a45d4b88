"""YAML in which every scalar stays text, so that 10.10, 01 and `no` survive."""

from collections.abc import Iterator
from typing import Any

import yaml

from circuiteval.core.errors import InputError
from circuiteval.core.messages import shown
from circuiteval.files.json_text import empty_file, too_deep
from circuiteval.files.limits import MAX_NESTING, MAX_YAML_CHARACTERS, MAX_YAML_VALUES, MEGABYTE

# `yaml.dump` tags a tuple, which is how Python code holds a head.
PLAIN_TYPES = ("str", "int", "float", "bool", "null", "seq", "map", "python/tuple")
PLAIN_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in PLAIN_TYPES)}
MERGE = "<<"


def parse_yaml(text: str) -> Any:
    if len(text) > MAX_YAML_CHARACTERS:
        raise InputError(f"YAML may take {MAX_YAML_CHARACTERS // MEGABYTE} MB at most. Use JSON or CSV.")
    try:
        return _Builder(yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))).document()
    except yaml.MarkedYAMLError as error:
        if "nesting" in str(error.problem):  # libyaml reads ahead, and may meet its own limit first
            raise too_deep() from None
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"Invalid YAML{line}: {error.problem}. Indent with spaces, close every bracket, "
            "and quote text that holds a colon or starts with a brace."
        ) from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError("Invalid YAML: it holds a control character or a broken escape. Remove it.") from None


class _Builder:
    """Builds from the parser's events, because PyYAML's own composer has no bounds."""

    def __init__(self, events: Iterator[Any]) -> None:
        self.events = events
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its size and its height
        self.size = 0
        self.deepest = 0

    def document(self) -> Any:
        documents = [
            self.value(next(self.events), 0) for event in self.events if isinstance(event, yaml.DocumentStartEvent)
        ]
        documents = [document for document in documents if document != ""]
        if not documents:
            raise empty_file()
        if len(documents) > 1:
            raise InputError("The file holds several YAML documents, separated by ---. Keep one.")
        return documents[0]

    def value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise _at(event, f"No finished anchor is named {shown(event.anchor)}. Define it, or add quotes.")
            value, size, height = self.anchors[event.anchor]
            self.grow(size, depth + height)
            return value
        if event.tag not in PLAIN_TAGS:
            raise _at(event, f"The tag {shown(event.tag)} isn't read. Write plain lists, mappings and text.")
        size_before, deepest_before, self.deepest = self.size, self.deepest, depth
        if isinstance(event, yaml.ScalarEvent):
            self.grow(1, depth)
            value = event.value
        else:
            self.grow(1, depth + 1)
            if isinstance(event, yaml.MappingStartEvent):
                value = self.mapping(depth + 1)
            else:
                value = [self.value(child, depth + 1) for child in self.children()]
        if event.anchor:
            self.anchors[event.anchor] = (value, self.size - size_before, self.deepest - depth)
        self.deepest = max(self.deepest, deepest_before)
        return value

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self.children():
            key, value = self.value(event, depth), self.value(next(self.events), depth)
            if not isinstance(key, str):
                raise _at(event, "A key is a list or a mapping. Put text that starts with a brace in quotes.")
            if key in own:
                raise _at(event, f"The key {shown(key)} appears twice. Keep one.")
            if key == MERGE and not getattr(event, "style", None):
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise _at(event, "<< merges mappings only. Point it at one, or put it in quotes.")
                    merged = base | merged
            else:
                own[key] = value
        return merged | own

    def grow(self, values: int, depth: int) -> None:
        self.size += values
        self.deepest = max(self.deepest, depth)
        if depth > MAX_NESTING:
            raise too_deep()
        if self.size > MAX_YAML_VALUES:
            raise InputError(f"With aliases expanded there are over {MAX_YAML_VALUES:,} values. Use fewer.")


def _at(event: Any, message: str) -> InputError:
    return InputError(f"Line {event.start_mark.line + 1}: {message}")
