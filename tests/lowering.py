"""Holds a launch to the interpreter's results, and reads what the GPU lowering made of it."""

import re
import shutil
import subprocess

import torch

from kernelc import knobs

GPUS = ("sm_90", "sm_80", "cuda", "cuda_sm_80")
HOPPER = ("sm_90", "cuda")


def small(*shape, dtype=torch.float16):
    """Integers that are so small that sums of their products are exact in any order."""
    return torch.randint(-2, 3, shape).to(dtype)


def poison(*shape, dtype=torch.float32):
    return torch.full(shape, -12345, dtype=dtype)


def aligned(tensor, device):
    """A copy that starts on a cache line, as it would on a GPU, so that the code does not depend on the allocator."""
    room = torch.empty(tensor.nbytes + 128, dtype=torch.uint8, device=device)
    return room[-room.data_ptr() % 128 :][: tensor.nbytes].view(tensor.dtype).view(tensor.shape).copy_(tensor)


def checked(device, kernel, grid, *arguments, disable="", **options):
    """Launches on copies of the tensors, which must end up as the interpreter leaves them. Gives the thread IR."""

    def copies(to):
        return [aligned(x, to) if isinstance(x, torch.Tensor) else x for x in arguments]

    expected, got = copies("cpu"), copies(device)
    with knobs.runtime.scope():
        knobs.runtime.simulate, knobs.runtime.check, knobs.runtime.interpret = None, False, True
        kernel[grid](*expected, **options)
    with knobs.nvidia.scope():
        knobs.nvidia.disable = disable
        compiled = kernel[grid](*got, **options)
    tensors = [index for index, x in enumerate(arguments) if isinstance(x, torch.Tensor)]
    assert any(not torch.equal(expected[index], arguments[index]) for index in tensors), "the kernel wrote nothing"
    for index in tensors:
        torch.testing.assert_close(got[index].cpu(), expected[index], rtol=0, atol=0)
    return compiled.asm.get("lowered")


def count(code, word):
    """How many ops of thread IR have this name."""
    return len(re.findall(rf"^ +(?:%[%\d, ]+ = )?{word}\b", code, re.MULTILINE))


def widths(code, word="vec_load"):
    """The sizes in bytes of the accesses with this name."""
    return {int(align) for align in re.findall(rf"{word}\(align:(\d+)", code)}


def assert_mlir_opt_accepts(text):
    tool = shutil.which("mlir-opt-22") or "/usr/lib/llvm-22/bin/mlir-opt"
    verdict = subprocess.run([tool], input=text, text=True, capture_output=True)
    assert verdict.returncode == 0, verdict.stderr


def tensor_maps(code):
    """How many loads use TMA."""
    return count(code, "tensor_map_prefetch") - bool(count(code, "tensor_store"))


def threads(code):
    return int(re.search(r" thread (\d+)", code)[1])


def shared_bytes(code):
    found = re.search(r" scratch (\d+)", code)
    return int(found[1]) if found else 0
