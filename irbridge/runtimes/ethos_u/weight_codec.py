"""Decompresses a stream of weights, in the standard format of all NPUs or in the fast format of an Ethos-U85.

A standard stream is a series of slices. Each holds indices into a palette, and perhaps the lengths of the runs of
zeros between them, in Golomb-Rice codes. Quotients come in chunks of unary bits, and each chunk's remainders follow
one chunk later. Only the walk from chunk to chunk is sequential, so it just notes positions, and NumPy does the rest.
"""

from __future__ import annotations

import numpy as np

from irbridge.errors import InvalidModelError
from irbridge.ir import Array

_NO_ZERO_RUNS, _END_OF_STREAM, _UNCOMPRESSED = 6, 7, 7
_CHUNK_BITS, _MOST_LEAD = 12, 8
_FAST_HEADER_BYTES = 32


class _Bits:
    """Reads numbers from a stream whose bytes are filled from the lowest bit."""

    def __init__(self, data: bytes) -> None:
        self.data, self.position, self.end = data, 0, 8 * len(data)
        padded = np.frombuffer(data + bytes(2), np.uint8).astype(np.int32)
        self._pairs = padded[:-1] | padded[1:] << 8

    def take(self, count: int) -> int:
        start, self.position = self.position, self.position + count
        if self.position > self.end:
            raise _damaged()
        return int.from_bytes(self.data[start >> 3 : (start >> 3) + 4], "little") >> (start & 7) & (1 << count) - 1

    def runs(self, starts: list[int], counts: list[int], width: int) -> Array:
        """Reads `counts[i]` consecutive numbers of up to 9 bits from each position `starts[i]`."""
        lengths = np.array(counts)
        places = np.repeat(np.array(starts) - (lengths.cumsum() - lengths) * width, lengths)
        places += np.arange(len(places)) * width
        return self._pairs[places >> 3] >> (places & 7) & (1 << width) - 1


def _damaged() -> InvalidModelError:
    return InvalidModelError("its stream of weights is damaged")


def _signed(folded: Array) -> Array:
    """A weight is stored as its magnitude, followed by its sign in the lowest bit."""
    return np.where(folded & 1, -(folded >> 1), folded >> 1).astype(np.int16)


def decode_standard(data: bytes) -> Array:
    bits, parts, weight_of_index, index_bits = _Bits(data), [np.empty(0, np.int16)], None, 0
    while bits.position < bits.end:
        if (run_divisor := bits.take(3)) == _END_OF_STREAM:
            bits.take(-bits.position % 8)
            continue
        count, divisor, is_truncated, has_palette = bits.take(15) + 1, bits.take(3), bits.take(1), bits.take(1)
        if has_palette:
            weight_of_index, index_bits = _palette(bits)
        if weight_of_index is None or run_divisor in (4, 5) or divisor == 6:
            raise _damaged()
        run_count = 0 if run_divisor == _NO_ZERO_RUNS else count + has_palette
        indices, runs = _slice(
            bits, count, index_bits if divisor == _UNCOMPRESSED else divisor, run_count, run_divisor,
            is_compressed=divisor != _UNCOMPRESSED, is_truncated=bool(is_truncated),
        )  # fmt: skip
        if indices.max() >= len(weight_of_index):
            raise _damaged()
        parts.append(weight_of_index[indices])
        if run_count:  # A run follows each weight. With a new palette, one more comes first.
            zeros_before = np.concatenate([[0], runs.cumsum()])[has_palette : has_palette + count]
            spread = np.zeros(count + runs.sum(), np.int16)
            spread[np.arange(count) + zeros_before] = parts[-1]
            parts[-1] = spread
    return np.concatenate(parts)


def _palette(bits: _Bits) -> tuple[Array, int]:
    """Returns the weight of each index, and the bits of an uncompressed index. Later indices count up directly."""
    first_direct, size, width = bits.take(5), bits.take(5), bits.take(3) + 2
    entries = [bits.take(width) for _ in range(size + 1 if size else 0)]
    folded = np.array([*entries, *range(first_direct, first_direct + 512 - len(entries))])
    return _signed(folded), size.bit_length() if size else width


def _slice(
    bits: _Bits, count: int, width: int, run_count: int, run_width: int, *, is_compressed: bool, is_truncated: bool
) -> tuple[Array, Array]:
    """Returns `count` palette indices and `run_count` lengths of runs, whose remainders have the given widths."""
    symbols = 8 if not is_compressed and width > 5 else _CHUNK_BITS
    run_bits = _CHUNK_BITS if run_width < 3 else 8
    data, position, from_bytes = bits.data, bits.position, int.from_bytes
    first_bits: list[int] = []
    second_bits: list[int] = []
    run_unary: list[int] = []
    starts: list[int] = []
    counts: list[int] = []
    run_starts: list[int] = []
    run_counts: list[int] = []
    seen = runs_seen = due = runs_due = 0
    while seen < count or runs_seen < run_count or due or runs_due:
        if position > bits.end:
            raise _damaged()
        # The two kinds of chunk wait for each other, so that neither gets far ahead.
        has_indices = seen < count and (not run_count or seen - runs_seen < _MOST_LEAD)
        has_runs = runs_seen < run_count and seen >= runs_seen
        ahead = from_bytes(data[position >> 3 : (position >> 3) + 6], "little") >> (position & 7)
        first = new = new_runs = 0
        if has_indices and is_compressed:
            first, ahead, position = ahead & 0xFFF, ahead >> _CHUNK_BITS, position + _CHUNK_BITS
        if has_runs:
            unary, ahead, position = ahead & (1 << run_bits) - 1, ahead >> run_bits, position + run_bits
            run_unary.append(unary)
            new_runs = min(run_bits - unary.bit_count(), run_count - runs_seen)
        if has_indices:
            length = first.bit_count()
            second, position = ahead & (1 << length) - 1, position + length
            first_bits.append(first)
            second_bits.append(second)
            new = min(symbols if is_truncated else symbols - second.bit_count(), count - seen)
        if due:
            starts.append(position)
            counts.append(due)
            position += due * width
        if runs_due:
            run_starts.append(position)
            run_counts.append(runs_due)
            position += runs_due * run_width
        seen, runs_seen, due, runs_due = seen + new, runs_seen + new_runs, new, new_runs
    if position > bits.end:
        raise _damaged()
    bits.position = position
    # Each place of a chunk adds 0, 1 or 2 to a quotient, and a 2 carries on unless the quotients are truncated.
    ones = _unpacked(first_bits, symbols)
    steps = (ones + (ones & np.array(second_bits)[:, None] >> ones.cumsum(1) - ones)).reshape(-1)
    indices = _quotients(steps, (steps < 2) | is_truncated)[:count] << width | bits.runs(starts, counts, width)
    if not run_count:
        return indices, indices[:0]
    steps = _unpacked(run_unary, run_bits).reshape(-1)
    lengths = _quotients(steps, steps == 0)[:run_count] << run_width
    return indices, lengths | bits.runs(run_starts, run_counts, run_width)


def _unpacked(chunks: list[int], width: int) -> Array:
    return np.array(chunks)[:, None] >> np.arange(width) & 1


def _quotients(steps: Array, ends: Array) -> Array:
    return np.diff(steps.cumsum()[ends], prepend=0)


def decode_fast(data: bytes) -> Array:
    """After a header, each weight is a byte, or an index of 2 or 4 bits into the header's 16 values."""
    header, body = _Bits(data[:_FAST_HEADER_BYTES]), np.frombuffer(data[_FAST_HEADER_BYTES:], np.uint8)
    is_raw, is_small = header.take(1), header.take(1)
    header.position = 104
    offset, palette = header.take(8), _signed(np.array([header.take(9) for _ in range(16)]))
    if is_raw:
        return body.view(np.int8).astype(np.int16) - (offset - 256 if offset > 127 else offset)
    width = 2 if is_small else 4
    return palette[body[:, None] >> np.arange(0, 8, width) & (1 << width) - 1].reshape(-1)
