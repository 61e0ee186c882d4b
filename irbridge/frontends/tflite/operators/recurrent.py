"""Reads recurrent layers, whose states are variable tensors that each call updates in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.formats.tflite.records import DTYPES, Quantization, TensorRecord
from irbridge.frontends.tflite import quantization
from irbridge.frontends.tflite.call import ACTIVATION, CLAMPS, Call
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Dim, Op, Value, dims
from irbridge.ir.types import require
from irbridge.lowering.decompositions.recurrent import scan

_GATES = "ifco"
_WEIGHTS, _RECURRENCES, _PEEPHOLES, _BIASES, _PROJECTION, _NORMS = 1, 5, 9, 12, 16, 20
"""The position of each group of an LSTM's operands. The cell candidate has no peephole."""
_GATE_SUMS = TensorRecord(type="INT16", shape=(), quantization=Quantization.per_tensor(2.0**-12))
_GATE_VALUES = TensorRecord(type="INT16", shape=(), quantization=Quantization.per_tensor(2.0**-15))
_NORM_EPSILON = 1e-8


def _activation(call: Call) -> Op:
    name = call.options[ACTIVATION]
    if name == "SIGN_BIT":
        raise UnsupportedError("the activation SIGN_BIT is not supported")
    return ops.Tanh() if name == "TANH" else ops.Identity() if name == "NONE" else ops.Clamp(*CLAMPS[name])


def _rounded(b: Builder, x: Value, record: TensorRecord | None) -> Value:
    """Rounds and saturates a value as storing it in a quantised tensor would."""
    if record is None or (given := quantization.quantization_of(record)) is None:
        return x
    return quantization.dequantized(b, quantization.quantized(b, x, given, DTYPES[record.type]), given)


def _state(call: Call, position: int, batch: Dim) -> Value:
    state = call.real(position)
    return call.b.reshape(state, (batch, state.shape[-1] if state.rank == 2 else -1))


def _update(call: Call, position: int, new: Value) -> None:
    key, old = (call.subgraph_index, call.operator.inputs[position]), call.stored(position)
    if key in call.reader.variables:
        call.reader.variables[key] = call.as_stored(call.b.reshape(new, old.shape), call.record(position))


def _stacked(call: Call, positions: Sequence[int]) -> Value:
    """Joins operands along their first axis. Quantised ones stay so, with a scale for each row."""
    b, (values, parameters) = call.b, zip(*map(call.weight_quantization, positions))
    if not all(parameters):
        return b.concat([call.real(position) for position in positions], 0)
    counts = [dims.fixed(b.with_rank(value, 1).shape[0]) for value in values]
    fits = all(len(given.scale) in (1, count) and not given.axis for given, count in zip(parameters, counts))
    require(fits, "a weight has neither one scale nor one for each row")
    scale = np.concatenate([np.resize(given.scale, count) for given, count in zip(parameters, counts)])
    rows = Quantization(scale=scale, zero_point=np.zeros(len(scale), np.int64))
    return quantization.dequantized(b, b.concat(values, 0), rows)


def _time_major(call: Call) -> Value:
    """Returns the input as [time, batch, features]. The operators of one step take no time axis."""
    x = call.real(0)
    if "time_major" not in call.options:
        require(x.rank >= 2, "the input must be [batch, features]")
        return x if x.rank == 3 else call.b.unsqueeze(x, 0)
    require(x.rank == 3, "the input must have rank 3")
    return x if call.options["time_major"] else call.b.transpose(x, (1, 0, 2))


def _like_input(call: Call, y: Value) -> Value:
    if "time_major" not in call.options:
        return y if len(call.record(0).shape) == 3 else call.b.squeeze(y, 0)
    return y if call.options["time_major"] else call.b.transpose(y, (1, 0, 2))


def _both_ways(call: Call, run: Callable[[Value, bool], Value], auxiliary: int) -> list[Value]:
    if call.has(auxiliary) and 0 not in call.record(auxiliary).shape:
        raise UnsupportedError("a bidirectional layer with an auxiliary input is not supported")
    b, x = call.b, _time_major(call)
    results = [run(x, False), b.reverse(run(b.reverse(x, 0), True), 0)]
    return [_like_input(call, y) for y in ([b.concat(results, 2)] if call.options["merge_outputs"] else results)]


def _rnn(call: Call, x: Value, first: int) -> Value:
    weight, recurrence, bias = map(call.real, range(first, first + 3))
    y, last = call.b.emit(
        ops.Rnn("h", _activation(call)), x, weight, recurrence, bias, _state(call, first + 3, x.shape[1])
    )
    _update(call, first + 3, last)
    return y


@reads("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", stored=True, has_weights=True)
def rnn(call: Call) -> Value:
    return _like_input(call, _rnn(call, _time_major(call), 1))


@reads("BIDIRECTIONAL_SEQUENCE_RNN", stored=True, has_weights=True)
def bidirectional_rnn(call: Call) -> list[Value]:
    return _both_ways(call, lambda x, is_backward: _rnn(call, x, 5 if is_backward else 1), auxiliary=9)


class _Lstm:
    """Runs one direction of an LSTM, whose weights start `shift` positions late, and whose states start at `states`.

    Without an input gate, that is one less the forget gate. With layer normalisation, the bias comes after it.
    An integer LSTM is rounded and saturated wherever its kernel stores a value.
    """

    def __init__(self, call: Call, shift: int, states: int) -> None:
        self.call, self.shift, self.states = call, shift, states
        self.gates = _GATES if call.has(shift + _WEIGHTS) else _GATES[1:]
        self.is_integer = quantization.is_quantized(call.record(0))
        if self.is_integer and len(call.intermediate_records) not in (0, 5):
            raise UnsupportedError("an LSTM with 8-bit gates is not supported")
        self.weight, self.recurrence, self.bias = (self._by_gates(at) for at in (_WEIGHTS, _RECURRENCES, _BIASES))
        self.peepholes = self._optional("ifo", shift + _PEEPHOLES)
        self.norms = self._optional(_GATES, _NORMS) if states < _NORMS else {}
        given = [shift + at for at in (_PROJECTION, _PROJECTION + 1) if call.has(shift + at)]
        self.projection = [_stacked(call, [position]) for position in given if call.has(shift + _PROJECTION)]
        self.activation = _activation(call)

    def _by_gates(self, first: int) -> Value:
        return _stacked(self.call, [self.shift + first + _GATES.index(gate) for gate in self.gates])

    def _optional(self, gates: str, first: int) -> dict[str, Value]:
        return {gate: self.call.real(at) for at, gate in enumerate(gates, first) if self.call.has(at)}

    def run(self, x: Value) -> Value:
        call, b, positions = self.call, self.call.b, (self.states, self.states + 1)
        states = [_state(call, position, x.shape[1]) for position in positions]
        clip = call.options["cell_clip"]
        has_extras = self.peepholes or self.norms or self.projection or (clip > 0 and not self._clips_only_state(x))
        if self.gates == _GATES and not (has_extras or self.is_integer):
            op = ops.Lstm(_GATES, cell_activation=self.activation, output_activation=self.activation)
            y, *last = b.emit(op, x, self.weight, self.recurrence, self.bias, *states)
            last[1] = _clipped(b, last[1], clip)
        else:
            projected = b.apply(ops.Linear(), x, self.weight, *([] if self.norms else [self.bias]))
            y, *last = scan(b, projected if self.norms else self._sums(b, projected), states, self._step)
        for position, value in zip(positions, last):
            _update(call, position, value)
        return y

    def _clips_only_state(self, x: Value) -> bool:
        """Within one step, the clipped cell reaches the result only through tanh, which may be 1 at the clip."""
        saturates = np.float32(math.tanh(self.call.options["cell_clip"])) == 1 and x.dtype.bits <= 32
        return bool(x.shape[0] == 1 and self.activation == ops.Tanh() and saturates)

    def _sums(self, b: Builder, x: Value) -> Value:
        return _rounded(b, x, _GATE_SUMS) if self.is_integer else x

    def _gate(self, b: Builder, name: str, total: Value, cell: Value) -> Value:
        if name in self.peepholes:
            total = b.add(total, b.mul(self.peepholes[name], cell))
        if self.norms:
            require(name in self.norms, "a gate lacks its layer normalisation")
            bias = b.split(self.bias, 0, len(self.gates))[self.gates.index(name)]
            total = b.add(b.mul(b.apply(ops.LayerNorm(1, _NORM_EPSILON), total), self.norms[name]), bias)
        value = b.apply(self.activation if name == "c" else ops.Sigmoid(), self._sums(b, total))
        return _rounded(b, value, _GATE_VALUES) if self.is_integer else value

    def _step(self, b: Builder, projected: Value, hidden: Value, cell: Value) -> list[Value]:
        call = self.call
        total = b.add(projected, b.apply(ops.Linear(), hidden, self.recurrence))
        sums = dict(zip(self.gates, b.split(total, 1, len(self.gates))))
        forget, candidate = (self._gate(b, name, sums[name], cell) for name in "fc")
        admit = self._gate(b, "i", sums["i"], cell) if "i" in sums else b.sub(1, forget)
        cell = _clipped(b, b.add(b.mul(forget, cell), b.mul(admit, candidate)), call.options["cell_clip"])
        cell = _rounded(b, cell, call.record(self.states + 1))
        hidden = b.mul(self._gate(b, "o", sums["o"], cell), b.apply(self.activation, cell))
        if self.projection:
            hidden = _rounded(b, hidden, next(iter(call.intermediate_records[4:]), None) if self.is_integer else None)
            hidden = _clipped(b, b.apply(ops.Linear(), hidden, *self.projection), call.options["proj_clip"])
        return [_rounded(b, hidden, call.record(self.states)), cell]


def _clipped(b: Builder, x: Value, bound: float) -> Value:
    return b.clamp(x, -bound, bound) if bound > 0 else x


@reads("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", stored=True, has_weights=True)
def lstm(call: Call) -> Value:
    if call.options.get("kernel_type") == "BASIC" or call.options.get("diagonal_recurrent_tensors"):
        raise UnsupportedError("an LSTM with the basic kernel or with diagonal recurrent weights is not supported")
    return _like_input(call, _Lstm(call, 0, states=18).run(_time_major(call)))


@reads("BIDIRECTIONAL_SEQUENCE_LSTM", stored=True, has_weights=True)
def bidirectional_lstm(call: Call) -> list[Value]:
    def run(x: Value, is_backward: bool) -> Value:
        return (_Lstm(call, 17, states=37) if is_backward else _Lstm(call, 0, states=35)).run(x)

    return _both_ways(call, run, auxiliary=39)


@reads("SVDF", stored=True, has_weights=True)
def svdf(call: Call) -> Value:
    """Each filter remembers its last projections of the input, and weighs them by time. `rank` filters make a unit.

    The integer kernel applies no activation, and leaves that to the saturation of its result.
    """
    b, rank, (x, of_features, of_time) = call.b, call.options["rank"], map(call.real, range(3))
    require(x.rank == of_time.rank == 2 and rank > 0, "it takes matrices, and a positive rank")
    batch, (filters, memory) = x.shape[0], of_time.shape
    newest = _rounded(b, b.apply(ops.Linear(), x, of_features), call.record(4))
    older = b.slice(b.reshape(call.real(4), (batch, filters, memory)), 2, 1, memory - 1)
    remembered = b.concat([older, b.unsqueeze(newest, 2)], 2)
    _update(call, 4, remembered)
    y = b.sum(b.reshape(b.mul(remembered, of_time), (batch, filters // rank, rank * memory)), [2], keep=False)
    y = b.add(y, call.real_bias(call.real(3), 4, 2)) if call.has(3) else y
    return y if quantization.is_quantized(call.record(0)) else b.apply(_activation(call), y)
