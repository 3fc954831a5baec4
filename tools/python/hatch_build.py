"""The wheel's build: the library, the checkpoint reader and fp4run, linked into one shared object."""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE / "checkout" if (HERE / "checkout").is_dir() else HERE.parents[1]  # an sdist carries its own
GLIBC_MINOR = 28  # as old as PyTorch's own wheels need
OBJECTS = "build/tools/python/main.o", "build/tools/fp4run.a", "build/tools/checkpoint.a", "build/libfp4.a"


def build_objects() -> None:
    environment = {"FP4_REQUIRE_TARGETS": "1", **os.environ}
    if subprocess.run(["ninja", *OBJECTS], cwd=CHECKOUT, env=environment).returncode:
        sys.exit(
            "libfp4: the build failed. If a tool is missing, run tools/setup.sh from a clone of libfp4. "
            "FP4_TARGETS=sm_90 builds for one GPU, with that vendor's tools alone."
        )


def link(library: Path) -> None:
    """Zig's linker binds to an older glibc than this machine's, and fails if a symbol is newer."""
    target = f"{platform.machine()}-linux-gnu.2.{GLIBC_MINOR}"
    linker = sys.executable, "-m", "ziglang", "cc", "-target", target, "-shared", "-s", "-O2"
    inputs = "-Wl,--whole-archive", *OBJECTS, "-Wl,--no-whole-archive", "-ldl", "-lm"
    subprocess.run([*linker, "-Wl,-z,defs,-z,nodelete", "-o", library, *inputs], cwd=CHECKOUT, check=True)


class Version(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["version"] = subprocess.check_output([CHECKOUT / "tools/package/version.sh"], text=True).strip()


class Library(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        library = (HERE / "libfp4" if version == "editable" else Path(self.scratch.name)) / "libfp4_python.so"
        build_objects()
        link(library)
        if version != "editable":
            build_data["force_include"][str(library)] = f"libfp4/{library.name}"
        build_data.update(pure_python=False, tag=f"py3-none-manylinux_2_{GLIBC_MINOR}_{platform.machine()}")
