"""The microscaling formats that `tl.dot_scaled` reads, as PyTorch tensors with one code in each byte."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch

__all__ = ["MXFP4Tensor", "MXScaleTensor"]

_FP4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_SCALE_BIAS, _SCALE_NAN = 127, 255


class _Codes:
    #: What each code stands for.
    _values: Sequence[float]

    def __init__(self, data: Any = None, size: int | Sequence[int] | None = None, device: Any = None) -> None:
        """Encodes the floats in `data`, or else notes a `size` for `random` to fill."""
        if data is not None:
            self.data, size, device = self._encode(data), data.shape, data.device
        if size is None:
            raise ValueError(f"{type(self).__name__} needs `data` or `size`")
        self.size, self.device = (size,) if isinstance(size, int) else tuple(size), device

    def _encode(self, values: Any) -> Any:
        raise NotImplementedError

    def _draw(self, first: int, last: int) -> Self:
        self.data = torch.randint(first, last + 1, self.size, dtype=torch.uint8, device=self.device)
        return self

    def to(self, dtype: Any) -> Any:
        """The values that the codes stand for."""
        return torch.tensor(self._values, dtype=dtype, device=self.data.device)[self.data.long()]


class MXFP4Tensor(_Codes):
    """E2M1 floats. Encoding rounds to the nearest, ties to even; what is too large, or NaN, becomes ±6."""

    _values = (*_FP4_MAGNITUDES, *(-magnitude for magnitude in _FP4_MAGNITUDES))

    def _encode(self, values: Any) -> Any:
        codes, sizes = 8 * values.signbit().to(torch.uint8), values.abs().nan_to_num(nan=math.inf)
        for code in range(1, len(_FP4_MAGNITUDES)):
            halfway = (_FP4_MAGNITUDES[code - 1] + _FP4_MAGNITUDES[code]) / 2
            codes += sizes > halfway if code % 2 else sizes >= halfway
        return codes

    def random(self) -> Self:
        return self._draw(0, 15)

    def to_packed_tensor(self, dim: int) -> Any:
        """Two neighbours along `dim` in each byte, the first in the low half."""
        rows = self.data.movedim(dim, -1)
        rows = torch.nn.functional.pad(rows, (0, rows.shape[-1] % 2))
        return (rows[..., ::2] | rows[..., 1::2] << 4).movedim(-1, dim).contiguous()

    def unpack_packed_tensor(self, packed_tensor: Any, dim: int, original_shape: Sequence[int]) -> Any:
        """The codes that `to_packed_tensor` was given."""
        rows = packed_tensor.movedim(dim, -1).to(torch.uint8)
        rows = torch.stack((rows & 15, rows >> 4), -1).flatten(-2)
        return rows[..., : original_shape[dim]].movedim(-1, dim).contiguous()


class MXScaleTensor(_Codes):
    """E8M0 scales, the powers of two. Encoding rounds down; what is not positive and finite becomes NaN."""

    _values = (*(2.0 ** (code - _SCALE_BIAS) for code in range(_SCALE_NAN)), math.nan)

    def _encode(self, values: Any) -> Any:
        codes = (values.double().frexp().exponent - 1 + _SCALE_BIAS).clamp(0, _SCALE_NAN - 1)
        return codes.where(values.isfinite() & (values > 0), _SCALE_NAN).to(torch.uint8)

    def random(self, low: float | None = None, high: float | None = None) -> Self:
        """Draws the exponents evenly. Each bound's exponent is first rounded towards zero."""
        first, last = (
            default if bound is None else min(max(int(math.log2(bound)) + _SCALE_BIAS, 0), _SCALE_NAN - 1)
            for bound, default in ((low, 0), (high, _SCALE_NAN - 1))
        )
        if first > last:
            raise ValueError(f"low is {low}, which is above high, {high}")
        return self._draw(first, last)
