"""Runs a `@jit` function on whole tensors as tiles, and compares what it returns with PyTorch's result."""

import math

import torch

import kernelc
import kernelc.language as tl

SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
FP8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]

_POISON = 0x5A
_MARGIN = 64


def name_of(value):
    return str(value).removeprefix("torch.").replace(" ", "") if isinstance(value, torch.dtype | tuple) else None


def random(shape, dtype=torch.float32):
    """Standard normal floats, or integers from the type's whole range."""
    shape = (shape,) if isinstance(shape, int) else shape
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.float64).to(dtype)
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    return torch.randint(0, 256, (math.prod(shape) * dtype.itemsize,), dtype=torch.uint8).view(dtype).reshape(shape)


class Output:
    """A poisoned tensor between two margins that nothing may write to."""

    def __init__(self, shape, dtype, device):
        size = math.prod(shape) * dtype.itemsize
        self.bytes = torch.full((size + 2 * _MARGIN,), _POISON, dtype=torch.uint8, device=device)
        self.tensor = self.bytes[_MARGIN:-_MARGIN].view(dtype).reshape(shape)

    def result(self):
        margins = torch.cat([self.bytes[:_MARGIN], self.bytes[-_MARGIN:]])
        assert (margins == _POISON).all(), "the kernel wrote outside its output"
        return self.tensor.cpu()


@kernelc.jit
def offsets(shape: tl.constexpr):
    at = 0
    for axis in tl.static_range(len(shape)):
        at = at[..., None] * shape[axis] + tl.arange(0, shape[axis])
    return at


@kernelc.jit
def _on_tiles(function: tl.constexpr, constants: tl.constexpr, inputs, outputs, shapes: tl.constexpr):
    returned = function(*[tl.load(inputs[i] + offsets(shapes[i])) for i in range(len(inputs))], *constants)
    results = returned if isinstance(returned, tuple) else (returned,)
    tl.static_assert(len(results) == len(outputs))
    for i in tl.static_range(len(outputs)):
        shape: tl.constexpr = shapes[len(inputs) + i]
        matches: tl.constexpr = results[i].dtype == outputs[i].dtype.element_ty and results[i].shape == shape
        tl.static_assert(matches, f"result {i} is {results[i]}, not {outputs[i].dtype.element_ty}{shape}")
        tl.store(outputs[i] + offsets(shape), results[i])


def run(device, function, inputs, like, *constants, **options):
    """The results of `function(*inputs, *constants)`, which must have the shapes and dtypes of those in `like`."""
    outputs = [Output(model.shape, model.dtype, device) for model in like]
    shapes = tuple(tuple(tensor.shape) for tensor in (*inputs, *like))
    inputs = tuple(tensor.contiguous().to(device) for tensor in inputs)
    _on_tiles[(1,)](function, constants, inputs, tuple(output.tensor for output in outputs), shapes, **options)
    return [output.result() for output in outputs]


def assert_close(actual, expected, rtol=0, atol=0, what="the result"):
    """Exact unless told otherwise, with NaN equal to NaN."""
    assert actual.dtype == expected.dtype
    if not expected.is_floating_point():
        assert actual.tolist() == expected.tolist(), f"{what} differs"
        return
    actual, expected = actual.cpu().double(), expected.double()
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True, msg=lambda m: f"{what}: {m}")


def check(device, function, inputs, expected, *constants, rtol=0, atol=0, **options):
    expected = [expected] if isinstance(expected, torch.Tensor) else list(expected)
    for position, actual in enumerate(run(device, function, inputs, expected, *constants, **options)):
        assert_close(actual, expected[position], rtol, atol, f"result {position}")


def ulps(dtype, count=1):
    return count * torch.finfo(dtype).eps
