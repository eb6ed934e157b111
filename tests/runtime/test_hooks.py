"""Triton's hooks on compiles and launches, `preload`, and `device_caches`."""

import enum
from typing import NamedTuple

import pytest
import torch
from runtime_kernels import add, fresh, put, python, strided_copy, write

import kernelc
import kernelc.language as tl
from kernelc import knobs
from kernelc.runtime.jit import compute_cache_key
from kernelc.tools.tensor_descriptor import TensorDescriptor

FORMAT_1 = """{
    "format": 1, "name": "runtime_kernels:strided_copy", "device": "cpu",
    "arguments": {"source": {"tensor": "fp32", "address": 4096}, "out": {"tensor": "fp32", "address": 4096},
                  "stride": 1, "n": 5, "BLOCK": {"constexpr": 8}, "num_warps": 2}
}"""

EVERY_KIND_IN_FORMAT_1 = """{
    "format": 1, "name": "test_hooks:every_kind", "device": "cpu",
    "arguments": {
        "out": {"tensor": "fp32", "address": 4100},
        "source": {"descriptor": {"tensor": "fp32", "address": 4096}, "geometry": [[4, 8], [8, 1], [2, 8], "zero"]},
        "pair": {"tuple": [-3, {"tuple": [{"constexpr": 5}], "class": null}], "class": "test_hooks:Pair"},
        "large": 7700876361728, "small": -2, "scale": 0.0, "flag": true, "one": 1, "absent": {"constexpr": null},
        "HOW": {"constexpr": {"class": null, "tuple": [
            {"object": "test_hooks:halve"}, {"object": "test_hooks:Mode.TWICE"}, {"dtype": "fp32"}
        ]}},
        "num_warps": 2
    }
}"""


class Pair(NamedTuple):
    first: object
    second: object


class Mode(enum.Enum):
    TWICE = 2


@kernelc.jit
def halve(x):
    return x / 2


@kernelc.jit
def every_kind(out, source, pair, large, small: tl.int8, scale, flag, one, absent, HOW: tl.constexpr):
    tl.static_assert(one == 1 and absent is None and HOW[1] == Mode.TWICE)
    total = tl.sum(source.load([0, 0])) + pair.first + pair.second[0] + (large >> 40) + small + scale + flag
    tl.store(out, HOW[0](total.to(HOW[2])))


def forbid(**facts):
    raise AssertionError(f"{facts['repr']} was about to compile")


@pytest.fixture(autouse=True)
def _hooks_are_undone():
    with knobs.runtime.scope(), knobs.compilation.scope():
        yield


@pytest.mark.backends("cpu", "sm_90", "cuda")
@pytest.mark.parametrize("hook", ["jit_cache_hook", "jit_post_compile_hook"])
def test_preloading_spares_a_launch_its_compile(device, hook):
    out, source = torch.zeros(2, device=device)[1:], torch.ones(4, 8, device=device)
    pair, how = Pair(-3, (tl.constexpr(5),)), (halve, Mode.TWICE, tl.float32)
    arguments = out, TensorDescriptor.from_tensor(source, [2, 8]), pair, 7 << 40, -2, 0.5, True, 1, None, how
    heard = []
    setattr(knobs.runtime, hook, lambda compile, **_: heard.append(compile["specialization_data"]))
    first = fresh(every_kind).warmup(*arguments, grid=(1,), num_warps=2)
    (data,) = heard

    kernel = fresh(every_kind)
    assert kernel.preload(data).hash == first.hash
    if device == "cpu":
        assert fresh(every_kind).preload(EVERY_KIND_IN_FORMAT_1).hash == first.hash
    knobs.runtime.jit_cache_hook = forbid
    kernel[(1,)](*arguments, num_warps=2)
    assert out.item() == (16 - 3 + 5 + 7 - 2 + 0.5 + 1) / 2


def test_stored_specialization_data_still_loads():
    kernel, source, out = fresh(strided_copy), torch.randn(8), torch.zeros(8)
    kernel.preload(FORMAT_1)
    knobs.runtime.jit_cache_hook = forbid
    kernel[(1,)](source, out, 1, 5, 8, num_warps=2)
    assert out.tolist() == [*source[:5].tolist(), 0, 0, 0]
    with pytest.raises(RuntimeError, match="is for runtime_kernels:strided_copy"):
        put.preload(FORMAT_1)
    for damaged in (FORMAT_1.replace('"format": 1', '"format": 2'), FORMAT_1[:-9], FORMAT_1.replace("tensor", "x")):
        with pytest.raises(ValueError, match="cannot read the specialization data"):
            kernel.preload(damaged)


def test_a_constant_without_a_name_gives_no_data():
    heard = []
    knobs.runtime.jit_post_compile_hook = lambda compile, **_: heard.append(compile["specialization_data"])

    @kernelc.jit
    def kernel(ANYTHING: tl.constexpr):
        pass

    kernel.warmup(object(), grid=(1,))
    assert heard == [None]


def test_the_cache_hook_can_skip_a_launch():
    kernel, out = fresh(put), torch.zeros(1)
    knobs.runtime.jit_cache_hook = lambda compile, **_: compile["signature"]["value"] == "fp32"
    assert kernel[(1,)](out, 3) and kernel[(1,)](out, 4.0) is None and out.item() == 3


def test_hooks_join_and_leave_a_chain():
    seen, out = [], torch.zeros(1)
    hooks = [lambda _, number=number: seen.append(number) for number in (1, 2)]
    chains = knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook
    for change in (knobs.HookChain.add, knobs.HookChain.remove):
        for chain in chains:
            change(chain, hooks[0])
            change(chain, hooks[1])
        put[(1,)](out, 1)
    assert seen == [1, 2, 2, 1]


def test_device_caches_list_and_forget_kernels():
    kernel, out = fresh(put), torch.zeros(1)
    kernels = kernel.device_caches["cpu"][0]
    compiled = [kernel[(1,)](out, value) for value in (1, 2.0)]
    assert list(kernels.values()) == compiled and list(kernel.device_caches) == ["cpu"]
    for holder in (kernels, kernel.device_caches):
        holder.clear()
        assert not kernels and kernel[(1,)](out, 3) not in compiled and len(kernels) == 1


def test_cache_keys_tell_calls_apart():
    _, known, _, _, bind = add.device_caches["cpu"]
    x = torch.ones(64)

    def key(*args, **kwargs):
        return compute_cache_key(known, *bind(*args, **kwargs)[1:])

    assert key(x, x, x, 32) == key(x, x, out=x[4:], n=48, BLOCK=64)
    others = [(x, x, x, 33), (x, x, x, 1), (x, x, x[1:], 32), (x, x, x.half(), 32), (x, x, x, 32, 128)]
    assert len({key(x, x, x, 32), key(x, x, x, 32, num_warps=8), *(key(*call) for call in others)}) == 7


def test_always_compile_passes_the_disk_cache_by():
    heard, out = [], torch.zeros(1)
    fresh(put)[(1,)](out, 1)
    knobs.runtime.jit_post_compile_hook = lambda already_compiled, **_: heard.append(already_compiled)
    for knobs.compilation.always_compile in (False, True):
        fresh(put)[(1,)](out, 1)
    assert heard == [True, False]


def test_override_arch_chooses_an_earlier_lowering():
    source = kernelc.compiler.ASTSource(put, {"out": "*fp32", "value": "fp32"})
    knobs.runtime.override_arch = "sm80"
    assert kernelc.compile(source, kernelc.backends.compiler.GPUTarget("cuda", 90, 32)).metadata.target.arch == 80


def test_a_launch_goes_through_a_replaced_run(monkeypatch):
    kernel, out, grids = fresh(put), torch.zeros(1), []
    run = kernel.run
    monkeypatch.setattr(kernel, "run", lambda *args, grid, **kwargs: grids.append(grid) or run(*args, grid=grid))
    kernel[(1,)](out, 3)
    assert (grids, out.item()) == ([(1,)], 3)


def test_tritons_variable_names_the_assembler(tmp_path):
    ptxas = write(tmp_path / "ptxas", "#!/bin/sh\necho release 12.8; [ $1 = --version ]")
    ptxas.chmod(0o755)
    script = """if True:
        import kernelc, runtime_kernels
        source = kernelc.compiler.ASTSource(runtime_kernels.put, {"out": "*i8", "value": "i8"})
        kernelc.compile(source, kernelc.backends.compiler.GPUTarget("cuda", 90, 32))
    """
    assert "PTXASError: release 12.8" in python("-c", script, status=1, TRITON_PTXAS_PATH=ptxas).stderr
