"""Reads a network as a stage, by turning its input features into blobs and its last blobs into features."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, quoted
from irbridge.formats.coreml import description
from irbridge.formats.coreml.description import Classifier
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.coreml.containers import Container
from irbridge.frontends.coreml.features import StageResults, class_labels
from irbridge.frontends.coreml.networks.blobs import floats
from irbridge.frontends.coreml.networks.interpreter import Blobs, Interpreter, kind_of, walk
from irbridge.frontends.coreml.operators.boundary import best_class
from irbridge.frontends.scope import Scope
from irbridge.ir import Note, Origin, Value, dims
from irbridge.ir.dtypes import FLOAT32, INT32, UNKNOWN
from irbridge.ir.types import require

_FIRST_LAYER_OF_ANY_RANK = 600
"""The layers of iOS 13 and later start at this field number."""
_BIASES = {"RGB": ("redBias", "greenBias", "blueBias"), "BGR": ("blueBias", "greenBias", "redBias")}


def is_rank_5(network: Message) -> bool:
    """Says whether all blobs are [sequence, batch, channels, height, width], as they were up to iOS 12."""
    numbers = (field.number for layer in network.layers for field, _ in layer.ListFields())
    is_exact = network.arrayInputShapeMapping or network.imageInputShapeMapping
    return not is_exact and max(numbers, default=0) < _FIRST_LAYER_OF_ANY_RANK


def run_network(stage: Container, scope: Scope, arguments: Mapping[str, Value]) -> StageResults:
    network, described, b = stage.body, stage.description, scope.b
    require(network.layers, "the network has no layers")
    rank_5 = is_rank_5(network)
    blobs = {x.name: _input_blob(b, stage, x, arguments, rank_5) for x in described.input}
    scores = _scores_blob(stage)
    interpreter = Interpreter(scope, network.layers, [scores, *(x.name for x in described.output)], rank_5)
    interpreter.run(network.layers, blobs)
    results = StageResults({}, Counter(map(kind_of, walk(network.layers))), interpreter.notes)
    if stage.kind == "neuralNetworkClassifier":
        results = _classified(b, stage, _output_blob(blobs, scores), results, rank_5)
    for feature in described.output:
        if feature.name not in results.values:
            results.values[feature.name] = _output(b, feature, _output_blob(blobs, feature.name), rank_5)
    if network.HasField("updateParams"):
        results.notes.append(Note("dropped", "updateParams", "only the network for inference is read"))
    return results


def _input_blob(b: Builder, stage: Container, feature: Message, arguments: Mapping[str, Value], rank_5: bool) -> Value:
    b.origin, network = Origin(feature.name), stage.body
    if (x := arguments.get(feature.name)) is None:  # An optional array that is left out holds zeros.
        x = b.full(feature.type.multiArrayType.shape, 0, FLOAT32)
    if x.dtype is UNKNOWN:
        return x
    if feature.type.HasField("imageType"):
        x = _preprocessed(b, stage, feature, floats(b, x))
        return x if rank_5 or network.imageInputShapeMapping else b.with_rank(x, 5)
    x = x if x.dtype is INT32 else floats(b, x)
    if not rank_5:
        return b.with_rank(x, max(x.rank, 1))
    require(x.rank in (0, 1, 3, 5), f"the input {quoted(feature.name)} must have rank 1 or 3 in this kind of network")
    shape = x.shape if x.rank > 1 else (x.size, 1, 1)
    return b.reshape(x, shape if x.rank == 5 and shape[0] != 1 else (1, *shape)[-4:])


def _preprocessed(b: Builder, stage: Container, feature: Message, image: Value) -> Value:
    spaces = {code: name for name, code in description.COLOR_SPACES.items()}
    biases = _BIASES.get(spaces.get(feature.type.imageType.colorSpace, ""), ("grayBias",))
    for step in stage.body.preprocessing:
        if step.featureName not in (feature.name, ""):
            continue
        if step.HasField("scaler"):
            bias = b.constant(np.reshape([getattr(step.scaler, name) for name in biases], (-1, 1, 1)), FLOAT32)
            image = b.add(b.mul(image, step.scaler.channelScale), bias)
        elif step.HasField("meanImage"):
            mean, shape = step.meanImage.meanImage[:], dims.fixed_shape(image.shape[1:])
            require(
                len(mean) == dims.product(shape), f"the mean image does not have the size of {quoted(feature.name)}"
            )
            image = b.sub(image, b.constant(np.reshape(mean, shape), FLOAT32))
    return image


def _output_blob(blobs: Blobs, name: str) -> Value:
    if name not in blobs:
        raise InvalidModelError(f"no layer makes the output {quoted(name)}")
    return blobs[name]


def _output(b: Builder, feature: Message, y: Value, rank_5: bool) -> Value:
    b.origin = Origin(feature.name)
    if y.dtype is UNKNOWN:
        return y
    if feature.type.HasField("imageType"):
        require(y.rank >= 3, f"the output {quoted(feature.name)} is no image")
        return b.reshape(y, (dims.product(y.shape[:-3]), *y.shape[-3:]))
    if not rank_5:
        return y
    declared = tuple(feature.type.multiArrayType.shape)
    if feature.type.HasField("multiArrayType") and declared and dims.product(declared) == y.size:
        return b.reshape(y, declared)
    return b.with_rank(y, 5) if dims.product(y.shape[:-3]) != 1 else b.reshape(y, y.shape[-3:])


def _scores_blob(stage: Container) -> str:
    """Without a name for it, a classifier's scores are what its last layer makes."""
    if stage.kind != "neuralNetworkClassifier":
        return ""
    return stage.body.labelProbabilityLayerName or next(iter(stage.body.layers[-1].output), "")


def _classified(b: Builder, stage: Container, scores: Value, results: StageResults, rank_5: bool) -> StageResults:
    described = stage.description
    classifier = Classifier(
        labels=class_labels(stage.body),
        label_output=described.predictedFeatureName,
        probabilities_output=described.predictedProbabilitiesName,
    )
    b.origin, label = Origin(classifier.label_output), scores
    if scores.dtype is not UNKNOWN:
        count = len(classifier.labels)
        require(count and dims.is_equal(scores.size, count) is not False, f"{count} labels do not suit {scores.type}")
        scores = floats(b, b.reshape(scores, (count,)) if rank_5 else scores)
        label = best_class(b, scores, classifier, results.notes)
    results.values.update({classifier.label_output: label, classifier.probabilities_output: scores})
    return results._replace(classifier=classifier)
