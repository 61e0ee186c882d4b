"""Defines recurrent layers that run forwards over whole sequences. Readers express the other direction with Reverse."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from irbridge.ir.dtypes import Array
from irbridge.ir.op import Op
from irbridge.ir.types import TensorType, require
from irbridge.ops.activations import Sigmoid
from irbridge.ops.elementwise import Tanh


class Recurrent(Op):
    """A recurrent layer, which returns all its hidden states [T, B, H] and then its last states [B, H].

    It takes x [T, B, I], a weight [G*H, I], a recurrent weight [G*H, H], a bias [G*H] and the initial states [B, H].
    `gates` names the G blocks of rows, in the order in which the operands hold them. Activations are unary ops.
    """

    ignores_zero_sign = True
    gate_names: ClassVar[str]
    state_count: ClassVar[int] = 1
    gates: str

    def infer(
        self, x: TensorType, weight: TensorType, recurrence: TensorType, bias: TensorType, *states: TensorType
    ) -> tuple[TensorType, ...]:
        require(sorted(self.gates) == sorted(self.gate_names) and len(states) == self.state_count, "wrong operands")
        require(x.rank == 3 and recurrence.rank == 2 and x.dtype.is_float, "the input must be float [T, B, I]")
        hidden = recurrence.shape[1]
        rows, state = len(self.gates) * hidden, x.with_shape((x.shape[1], hidden))
        shapes = (rows, x.shape[2]), (rows, hidden), (rows,)
        fits = all(given.fits(x.with_shape(shape)) for given, shape in zip((weight, recurrence, bias), shapes))
        require(fits and all(map(state.fits, states)), "the weights or the initial states do not suit the input")
        return x.with_shape((*x.shape[:2], hidden)), *[state] * self.state_count

    def by_gate(self, x: Array, axis: int = -1) -> dict[str, Array]:
        return dict(zip(self.gates, np.split(x, len(self.gates), axis)))

    def step(self, projected: Array, recurrence: Array, *states: Array) -> tuple[Array, ...]:
        raise NotImplementedError

    def evaluate(self, x: Array, weight: Array, recurrence: Array, bias: Array, *states: Array) -> tuple[Array, ...]:
        hidden = np.empty((len(x), *states[0].shape), x.dtype)
        for time, projected in enumerate(x @ weight.T + bias):
            states = self.step(projected, recurrence, *states)
            hidden[time] = states[0]
        return hidden, *states


class Rnn(Recurrent):
    gate_names = "h"
    gates: str = "h"
    activation: Op = Tanh()

    def step(self, projected: Array, recurrence: Array, *states: Array) -> tuple[Array, ...]:
        return (self.activation.evaluate(projected + states[0] @ recurrence.T),)


class Lstm(Recurrent):
    """An LSTM. Its gates are i(nput), f(orget), o(utput) and c(ell candidate), and its states are hidden and cell."""

    gate_names, state_count = "ifoc", 2
    gate_activation: Op = Sigmoid()
    cell_activation: Op = Tanh()
    output_activation: Op = Tanh()

    def step(self, projected: Array, recurrence: Array, *states: Array) -> tuple[Array, ...]:
        sums, gate = self.by_gate(projected + states[0] @ recurrence.T), self.gate_activation.evaluate
        cell = gate(sums["f"]) * states[1] + gate(sums["i"]) * self.cell_activation.evaluate(sums["c"])
        return gate(sums["o"]) * self.output_activation.evaluate(cell), cell


class Gru(Recurrent):
    """A GRU. Its gates are z (update), r(eset) and n (candidate), and the new state is z * h + (1 - z) * n.

    After the initial state comes one more operand, the candidate's recurrent bias [H]. With `reset_after`,
    n = activation(Wx + b + r * (Rh + that bias)); without, n = activation(Wx + b + R(r * h) + that bias).
    """

    gate_names = "zrn"
    reset_after: bool = False
    gate_activation: Op = Sigmoid()
    activation: Op = Tanh()

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        types = super().infer(*operands[:-1])
        require(operands[-1].fits(types[1].with_shape(types[1].shape[1:])), "the candidate's bias must be [H]")
        return types

    def step(self, projected: Array, recurrence: Array, *states: Array) -> tuple[Array, ...]:
        (h, bias), sums, rows = states, self.by_gate(projected), self.by_gate(recurrence, 0)
        z, r = (self.gate_activation.evaluate(sums[gate] + h @ rows[gate].T) for gate in "zr")
        recalled = r * (h @ rows["n"].T + bias) if self.reset_after else (r * h) @ rows["n"].T + bias
        return z * h + (1 - z) * self.activation.evaluate(sums["n"] + recalled), bias

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        return super().evaluate(*operands)[:2]
