"""Builds the release wheel, which runs wherever glibc is 2.28 or later. `./dev wheel` runs this.

A distribution's LLVM needs that distribution's glibc, so the wheel links conda-forge's, against an old sysroot. The C++
library and everything else that is not glibc's go in statically. Build scripts and macros still use the system's LLVM.
"""

import asyncio
import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import rattler

ROOT = Path(__file__).resolve().parent.parent
TARGET_DIR = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
TOOLCHAIN = TARGET_DIR / "wheel-toolchain"
MACHINE = platform.machine()
TRIPLE = f"{MACHINE}-unknown-linux-gnu"
GLIBC = "2.28"
POLICY = "manylinux_" + GLIBC.replace(".", "_")
SIZE_LIMIT_MIB = 45
MIB = 1 << 20

CHANNELS = ["conda-forge"]
SUBDIR = "linux-64" if MACHINE == "x86_64" else f"linux-{MACHINE}"
MLIR = "mlir 22.*"
PACKAGES = [f"sysroot_{SUBDIR} {GLIBC}.*", f"gxx_impl_{SUBDIR} 14.*", "libffi", "zlib", "zstd-static"]


async def install_packages() -> None:
    [releases] = await rattler.Gateway().query(CHANNELS, [SUBDIR], [MLIR], recursive=False)
    mlir = max(releases, key=lambda release: (release.version, release.build_number))
    # Only MLIR's archives and headers are used, so its shared library, on which the package depends, is left out.
    others = await rattler.solve(
        CHANNELS, [f"llvmdev {mlir.version}.*", *PACKAGES], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install([*others, mlir], TOOLCHAIN, show_progress=False)


def set_up_toolchain() -> None:
    stamp, wanted = TOOLCHAIN / "requested.json", json.dumps([MLIR, *PACKAGES])
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing LLVM, MLIR and glibc {GLIBC} from conda-forge into {TOOLCHAIN}", file=sys.stderr)
    shutil.rmtree(TOOLCHAIN, ignore_errors=True)
    asyncio.run(install_packages())
    # Without these names the linker takes the static archives beside them.
    for library in ("ffi", "stdc++", "z", "zstd"):
        for link in TOOLCHAIN.glob(f"lib/**/lib{library}.so"):
            link.unlink()
    # `llvm-config` names libxml2, for a Windows tool that is not linked.
    (TOOLCHAIN / "lib/libxml2.a").write_text("!<arch>\n")
    # This file's one effect is to write the toolchain's path into whatever is linked.
    for specs in TOOLCHAIN.glob("lib/gcc/*/*/specs"):
        specs.unlink()
    stamp.write_text(wanted)


def build() -> Path:
    compiler = TOOLCHAIN / f"bin/{MACHINE}-conda-linux-gnu-cc"
    # With `--target`, these flags reach only what goes into the wheel.
    flags = [f"-Clinker={compiler}", f"-Lnative={TOOLCHAIN / 'lib'}"]
    variables = {
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags),
        f"CC_{TRIPLE.replace('-', '_')}": str(compiler),
        "LLVM_SYS_221_PREFIX": str(TOOLCHAIN),
        "MLIR_SYS_220_PREFIX": str(TOOLCHAIN),
    }
    out = TARGET_DIR / "wheels"
    shutil.rmtree(out, ignore_errors=True)
    # `check` refuses a library that needs more than the policy allows, where the default would copy the need in.
    options = ["--locked", "--release", "--target", TRIPLE, "--compatibility", POLICY, "--auditwheel", "check"]
    command = [sys.executable, "-m", "maturin", "build", *options, "--out", str(out)]
    if status := subprocess.call(command, cwd=ROOT, env=os.environ | variables):
        sys.exit(status)
    [wheel] = out.glob("*.whl")
    return wheel


def main() -> None:
    set_up_toolchain()
    wheel = build()
    size = wheel.stat().st_size / MIB
    if size > SIZE_LIMIT_MIB:
        sys.exit(f"{wheel} takes {size:.1f} MiB, and the limit is {SIZE_LIMIT_MIB}")
    (ROOT / "dist").mkdir(exist_ok=True)
    print(f"{shutil.copy(wheel, ROOT / 'dist')}: {size:.1f} MiB")


if __name__ == "__main__":
    main()
