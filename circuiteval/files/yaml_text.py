"""YAML in which every scalar stays text, so that 10.10, 01 and `no` survive."""

from typing import Any

import yaml
from yaml.composer import Composer

from circuiteval.core import InputError, shown
from circuiteval.files.json_text import check_nesting, empty_file, too_deep
from circuiteval.files.limits import MAX_YAML_CHARACTERS, MAX_YAML_VALUES, MEGABYTE

# `yaml.dump` tags a tuple, which is how Python code holds a head.
PLAIN_TYPES = ("str", "int", "float", "bool", "null", "seq", "map", "python/tuple")
PLAIN_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in PLAIN_TYPES)}
MERGE = "<<"


def parse_yaml(text: str) -> Any:
    if len(text) > MAX_YAML_CHARACTERS:
        raise InputError(f"YAML may take {MAX_YAML_CHARACTERS // MEGABYTE} MB at most. Use JSON or CSV.")
    try:
        documents = [document for document in yaml.load_all(text, _Loader) if document != ""]
    except RecursionError:
        raise too_deep() from None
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
    if not documents:
        raise empty_file()
    if len(documents) > 1:
        raise InputError("The file holds several YAML documents, separated by ---. Keep one.")
    check_nesting(documents[0])
    return documents[0]


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader), Composer):  # type: ignore[misc]
    """libyaml's events, composed in Python, where the limits can be checked as the nodes are made."""

    check_node = Composer.check_node
    get_node = Composer.get_node

    def __init__(self, text: str) -> None:
        super().__init__(text)  # type: ignore[call-arg]
        self.anchors = {}
        self.values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            if not (size := getattr(self.anchors.get(event.anchor), "size", 0)):
                raise _at(event, f"No finished anchor is named {shown(event.anchor)}. Define it, or add quotes.")
            self._count(size)
            return super().compose_node(parent, index)
        if event.tag not in PLAIN_TAGS:
            raise _at(event, f"The tag {shown(event.tag)} isn't read. Write plain lists, mappings and text.")
        self.anchors.pop(event.anchor, None)  # YAML lets a name be used again, and PyYAML doesn't
        before = self.values
        self._count(1)
        node: Any = super().compose_node(parent, index)
        node.size = self.values - before
        return node

    def _count(self, values: int) -> None:
        self.values += values
        if self.values > MAX_YAML_VALUES:
            raise InputError(f"With aliases expanded there are over {MAX_YAML_VALUES:,} values. Use fewer.")

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value_node in node.value:
            value = self.construct_object(value_node)
            if not isinstance(key.value, str):
                raise _at(key, "A key is a list or a mapping. Put text that starts with a brace in quotes.")
            if key.value in own:
                raise _at(key, f"The key {shown(key.value)} appears twice. Keep one.")
            if key.value != MERGE or key.style:
                own[key.value] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise _at(key, "<< merges mappings only. Point it at one, or put it in quotes.")
                merged = base | merged
        return merged | own


def _at(place: Any, message: str) -> InputError:
    return InputError(f"Line {place.start_mark.line + 1}: {message}")
