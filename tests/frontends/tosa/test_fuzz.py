"""Mutants of our own graphs may be read or refused, but raise nothing else."""

import json
import re

import pytest

from irbridge.frontends import tosa
from irbridge.frontends.source import Source
from irbridge.ir.validator import validate
from irbridge.options import ReadOptions
from tests.frontends.tosa import samples
from tests.frontends.tosa.graphs import compiled, graph, write
from tests.support.mutation import fuzz


def parts(content):
    """For each kind of operator that makes an output, the graph cut down to that output. Small seeds mutate deeper."""
    region, *others = content["regions"]
    (block,) = region["blocks"]
    for output in {
        op["op"]: name for op in block["operators"] for name in op["outputs"] if name in block["outputs"]
    }.values():
        names, operators = {output}, []
        for operator in reversed(block["operators"]):
            if others or not names.isdisjoint(operator["outputs"]):
                names.update(operator["inputs"], operator["outputs"])
                operators.insert(0, operator)
        kept = {key: [item for item in block.get(key, ()) if item["name"] in names] for key in ("tensors", "shapes")}
        kept |= {"operators": operators, "inputs": [name for name in block["inputs"] if name in names]}
        yield content | {"regions": [region | {"blocks": [block | kept | {"outputs": [output]}]}, *others]}


def seeds(encoding, folder):
    graphs = [(part, None) for sample in samples.RELEASED for part in parts(graph(*sample()))]
    graphs.append((graph(*samples.dynamic_shapes(), version=(1, 1, 0, True)), None))
    graphs += [(graph(*blocks), None) for blocks in (samples.accumulator(), samples.control_flow())]
    graphs += [(samples.network_in(version)[0], schema) for version, (schema, _) in samples.VERSIONS.items()] * 2
    if encoding == "binary":
        return [compiled(write(folder, content), schema).read_bytes() for content, schema in graphs]
    strict = [json.dumps(content) for content, _ in graphs]
    relaxed = [re.sub(r'"(\w+)":', r"\1:", text).replace("}]", "}, /* end */ ] // list\n") for text in strict]
    return [text.encode() for text in strict + relaxed]


def read(encoding, data):
    content = {"content": data} if encoding == "binary" else {"text": data.decode(errors="replace")}
    validate(tosa.read(Source(format="tosa", label="mutant", **content), ReadOptions()).graph)


def findings(encoding, folder, **options):
    return fuzz(lambda data: read(encoding, data), seeds(encoding, folder), text=encoding == "json", **options)


@pytest.mark.parametrize("encoding", ["json", "binary"])
def test_mutants_are_read_or_refused(encoding, tmp_path):
    assert findings(encoding, tmp_path, count=1000)[1] == {}
