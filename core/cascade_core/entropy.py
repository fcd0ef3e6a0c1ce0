"""Codes integers that are mostly small or zero, in whole-array NumPy steps and integer arithmetic alone.

The values come in bands of similar spread. A message is one string of bits:

1. A fixed-width header for each band. A sparse band's is the sum of its magnitudes. A dense band's, which is
   larger than any such sum, gives its Rice parameter.
2. Rice codes, all quotients and then all remainders, of the dense bands' values (zigzagged) and of the gaps
   between the units of magnitude in the sparse bands. A gap of 0 adds one more unit to the same value.
3. A sign for each nonzero value of the sparse bands.

Gaps let a value cost far less than the one bit that a Huffman code needs, and each message carries its own
statistics, so an unusual frame costs only what it must.
"""

from collections.abc import Sequence

import numpy as np

from cascade_core.errors import PayloadError
from cascade_core.interpreter import Array

LIMIT = (1 << 14) - 1  # the largest magnitude
_MAX_RICE = 15
_POWERS = 1 << np.arange(31, dtype=np.int64)


class BandCoder:
    """Codes arrays of `sum(lengths)` integers within ±LIMIT."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self.size = sum(lengths)
        self._lengths = np.array(lengths, np.intp)
        self._starts = self._lengths.cumsum() - self._lengths
        self._dense_from = self._lengths * 5 // 8 + 1  # the sum of magnitudes from which gaps no longer pay
        self._header_bits = _log2(self._dense_from + _MAX_RICE) + 1

    def encode(self, values: Array) -> bytes:
        magnitudes = np.abs(values)
        sums = np.add.reduceat(magnitudes, self._starts).astype(np.int64)
        # Zigzagging about doubles a value, and the best Rice divisor is a little under the mean.
        rice = _log2(sums * 7 // (4 * self._lengths))
        headers = np.where(sums < self._dense_from, sums, self._dense_from + rice)
        is_dense, dense_count, widths = self._layout(headers)

        dense, sparse = values[is_dense], values[~is_dense]
        nonzero = np.flatnonzero(sparse != 0)
        units = nonzero.repeat(np.abs(sparse[nonzero]))
        symbols = np.concatenate([(dense << 1) ^ (dense >> 31), units])
        symbols[dense_count + 1 :] -= units[:-1]

        ends = ((symbols >> widths) + 1).cumsum()
        quotients = np.zeros(ends[-1] if len(ends) else 0, np.uint8)
        quotients[ends - 1] = 1
        fields = [_to_bits(headers, self._header_bits), quotients, _to_bits(symbols, widths), sparse[nonzero] < 0]
        return np.packbits(np.concatenate(fields)).tobytes()

    def decode(self, payload: bytes) -> Array:
        if len(payload) > 4 * self.size + 64:
            raise PayloadError("the coded activation is longer than any that this bundle makes")
        bits = np.unpackbits(np.frombuffer(payload, np.uint8))
        headers, bits = _from_bits(bits, self._header_bits)
        if (headers > self._dense_from + _MAX_RICE).any():
            raise PayloadError("the coded activation has an invalid header")
        is_dense, dense_count, widths = self._layout(headers)

        ends = np.flatnonzero(bits.view(bool))[: len(widths)] + 1
        if len(ends) < len(widths):
            raise PayloadError("the coded activation is cut short")
        symbols, bits = _from_bits(bits[ends[-1] if len(ends) else 0 :], widths)
        ends[1:] -= ends[:-1].copy()
        symbols += (ends - 1) << widths

        dense, units = symbols[:dense_count], symbols[dense_count:].cumsum()
        if len(units) and units[-1] >= self.size - dense_count:
            raise PayloadError("the coded activation runs past the tensor's end")
        sparse = np.bincount(units.astype(np.intp), minlength=self.size - dense_count)
        nonzero = np.flatnonzero(sparse != 0)
        if not 0 <= len(bits) - len(nonzero) < 8:
            raise PayloadError("the coded activation has the wrong length")
        sparse[nonzero[bits[: len(nonzero)].view(bool)]] *= -1
        values = np.empty(self.size, np.int32)
        values[is_dense] = (dense >> 1) ^ -(dense & 1)
        values[~is_dense] = sparse
        return values

    def _layout(self, headers: Array) -> tuple[Array, int, Array]:
        """Return which values are in dense bands, how many are, and the Rice parameter of every symbol."""
        dense = headers >= self._dense_from
        lengths, units = self._lengths[dense], headers[~dense].astype(np.intp)
        gap_rice = _log2(self._lengths[~dense] // np.maximum(units, 1))
        rice = np.concatenate([(headers - self._dense_from)[dense], gap_rice]).astype(np.intp)  # `repeat` needs intp
        return dense.repeat(self._lengths), int(lengths.sum()), rice.repeat(np.concatenate([lengths, units]))


def _log2(values: Array) -> Array:
    """Return floor(log2), and 0 for 0."""
    return np.searchsorted(_POWERS[1:], values, side="right")


def _to_bits(values: Array, widths: Array) -> Array:
    """Return the low `widths` bits of each value, lowest first."""
    starts = widths.cumsum() - widths
    shifts = np.arange(widths.sum()) - starts.repeat(widths)
    bits: Array = (values.repeat(widths) >> shifts).astype(np.uint8) & 1
    return bits


def _from_bits(bits: Array, widths: Array) -> tuple[Array, Array]:
    """Undo `_to_bits`. Returns the values and the bits that are left."""
    starts, total = widths.cumsum() - widths, int(widths.sum())
    if total > len(bits):
        raise PayloadError("the coded activation is cut short")
    packed = np.packbits(bits[:total], bitorder="little").tobytes() + bytes(4)
    words = np.ndarray(len(packed) - 3, "<u4", packed, strides=(1,))  # the 32 bits from each byte on
    return (words.take(starts >> 3).astype(np.int64) >> (starts & 7)) & (_POWERS[widths] - 1), bits[total:]
