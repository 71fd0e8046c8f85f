"""Builds nexus_structure documents in the current dialect. Keywords become attributes or config keys."""

from collections.abc import Iterator
from typing import Any

Node = dict[str, Any]


def entry(*children: Node) -> Node:
    """A whole structure: /entry and what is in it."""
    return {"children": [group("entry", "NXentry", *children)]}


def group(name: str, nx_class: str | None, *children: Node, **attributes: Any) -> Node:
    if nx_class:
        attributes["NX_class"] = nx_class
    return {
        "type": "group",
        "name": name,
        "children": list(children),
        "attributes": _list_attributes(attributes),
    }


def dataset(name: str, values: Any, dtype: str | None = None, **attributes: Any) -> Node:
    typed = {"dtype": dtype} if dtype else {}
    return module("dataset", name=name, values=values, **typed) | {"attributes": _list_attributes(attributes)}


def link(name: str, target: str) -> Node:
    return module("link", name=name, source=target)


def mdat() -> Node:
    return module("mdat", items=["start_time", "end_time"])


def stream(name: str, schema: str, topic: str, source: str | None = None, **config: Any) -> Node:
    """A group that one stream fills. The source defaults to the group's name."""
    return group(name, None, module(schema, topic=topic, source=source or name, **config))


def module(kind: str, /, **config: Any) -> Node:
    return {"module": kind, "config": config}


def walk(node: Node, path: str = "") -> Iterator[tuple[str, Node]]:
    """Each group with its path, and each module with the path of the group around it."""
    for child in node.get("children", []):
        if not isinstance(child, dict):
            continue  # a placeholder
        if child.get("type") == "group":
            yield f"{path}/{child['name']}", child
            yield from walk(child, f"{path}/{child['name']}")
        else:
            yield path, child


def list_streams(structure: Node) -> list[tuple[str, str, Node]]:
    """The path, schema and config of each stream, in either dialect."""
    found = []
    for path, node in walk(structure):
        config = node.get("config") or node.get("stream") or {}
        if "topic" in config:
            found.append((path, node.get("module") or config["writer_module"], config))
    return found


def _list_attributes(attributes: dict[str, Any]) -> list[Node]:
    return [{"name": name, "values": values} for name, values in attributes.items()]
