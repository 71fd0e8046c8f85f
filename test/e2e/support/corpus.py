"""Real instruments' structures, which are kept beside the repository and not in it."""

import gzip
import json
import re

import pytest

from support import ROOT
from support.broker import Broker
from support.structure import Node, list_streams

DIRECTORY = ROOT.parent / "shared/corpus"


def read_text(name: str) -> str:
    """The document as published. Skips the test where it is absent."""
    path = DIRECTORY / f"{name}.json.gz"
    if not path.exists():
        pytest.skip(f"the corpus is absent: no {path}")
    return gzip.decompress(path.read_bytes()).decode()


def load_structure(name: str, broker: Broker, partitions: int = 1) -> Node:
    """The bare structure, its topics replaced by new ones of this test's own."""
    document = json.loads(re.sub(r'(?<!")\$USERS\$', "", read_text(name).replace("STARTTIME", "0")))
    structure = document.get("nexus_structure", document)
    topics: dict[str, str] = {}
    for _, _, config in list_streams(structure):
        if config["topic"] not in topics:
            topics[config["topic"]] = broker.create_topic("corpus", partitions)
        config["topic"] = topics[config["topic"]]
    return structure
