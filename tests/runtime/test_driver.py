"""The calls that reach the CUDA driver, checked against a mock of it with several devices."""

import subprocess
from pathlib import Path

import pytest
from runtime_kernels import python

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def mock_directory(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run(["cc", "-shared", "-fPIC", HERE / "mock_driver.c", "-o", folder / "libcuda.so.1"], check=True)
    (folder / "libcuda.so").symlink_to("libcuda.so.1")
    return folder


@pytest.mark.parametrize(
    "check, version",
    [
        ("each_launch_goes_to_its_tensors_device", 13_000),
        ("devices_must_agree", 13_000),
        ("the_driver_compiles_ptx_when_it_must", 13_000),
        ("tensor_maps_are_remembered_and_have_a_fallback", 13_000),
        ("shared_memory_and_launch_attributes", 13_000),
        ("a_kernel_without_tensors_runs_on_the_gpu", 13_000),
        ("inductor_compiles_pickles_and_launches", 13_000),
        ("only_launches_that_follow_each_other_share_a_workspace", 13_000),
        ("a_launch_needs_no_workspace", 13_000),
        ("a_bundle_has_no_workspace", 13_000),
        ("a_bundle_launches_as_the_jit_does", 13_000),
        ("a_bundle_uses_the_callers_context", 13_000),
        ("an_older_driver_gets_ptx", 12_020),
        ("too_old_a_driver_is_an_error", 12_000),
    ],
)
def test_against_the_mock(mock_directory, tmp_path, check, version):
    variables = {"LD_LIBRARY_PATH": mock_directory, "MOCK_CUDA_VERSION": version, "KERNELC_CACHE_DIR": tmp_path}
    python(HERE / "on_mock_driver.py", check, **variables)
