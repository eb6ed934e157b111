"""The same source gives the same code in every process, and the same launch the same bits."""

import pytest
import torch
from runtime_kernels import python, write

import kernelc
import kernelc.language as tl

DIGESTS = """
    import hashlib, sys
    from long_kernels import KINDS, compile_one, knobs

    knobs.cache.size_mb = 0
    for kind in list(KINDS)[:: int(sys.argv[1])]:
        stages = compile_one(kind, 2, sys.argv[2])
        print(kind, hashlib.sha256(stages["ptx" if knobs.runtime.simulate else "asm"].encode()).hexdigest())
"""


@pytest.mark.backends("cpu", "sm_90")
def test_code_depends_on_neither_hashing_nor_earlier_compiles(backend, tmp_path):
    script, variables = (
        write(tmp_path / "digests.py", DIGESTS),
        {} if backend == "cpu" else {"KERNELC_SIMULATE": backend},
    )
    forwards, backwards = (
        python(script, step, tmp_path, PYTHONHASHSEED=2 + step, **variables).stdout for step in (1, -1)
    )
    assert forwards and forwards.splitlines() == backwards.splitlines()[::-1]


@kernelc.jit
def mix(x, out):
    at = tl.program_id(0) * 4096 + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    tile = tl.load(x + at)
    tl.store(out + at, tl.cumsum(tl.dot(tile, tl.softmax(tile, 1, keep_dims=True)), 0) + tl.sum(tile))


@pytest.mark.backends("cpu", "cuda", "cuda_sm_80")
def test_a_launch_repeats_to_the_bit(device):
    x, outputs = torch.randn(300, 4096, device=device), torch.full((5, 300, 4096), torch.nan, device=device)
    for out in outputs:
        mix[(300,)](x, out)
    assert (outputs == outputs[0]).all()
