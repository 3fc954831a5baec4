"""The installed wheel, and its agreement with the checkout."""

import ctypes
import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import libfp4
import pytest
from libfp4 import native

ROOT = Path(__file__).resolve().parents[2]


def output_of(*command, **keywords):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **keywords).stdout


def test_it_needs_no_more_than_its_tag_says():
    assert not Path(libfp4.__file__).is_relative_to(ROOT)
    assert importlib.metadata.version("libfp4") == libfp4.__version__
    wheel = importlib.metadata.distribution("libfp4").read_text("WHEEL") or ""
    (minor,) = re.findall(r"Tag: py3-none-manylinux_2_(\d+)_", wheel)
    needs = output_of("objdump", "-p", native.library._name)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= int(minor) <= 28
    assert set(re.findall(r"NEEDED +(lib\w+)", needs)) <= {"libc", "libm", "libdl", "libpthread"}


def test_structures_are_the_headers():
    kinds = [each for each in vars(native).values() if isinstance(each, type) and issubclass(each, ctypes.Structure)]
    source = ['#include "fp4_checkpoint.h"']
    for kind in set(kinds) - {native.Descriptor}:
        name = "fp4" + re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), kind.__name__)
        sized = issubclass(kind, native.Descriptor)  # and so may grow at its end
        source.append(f'_Static_assert(sizeof({name}) {">=" if sized else "=="} {ctypes.sizeof(kind)}, "{name}");')
        for field, *_ in kind._fields_:
            place, member = getattr(kind, field), field.rstrip("_")
            source.append(f'_Static_assert(offsetof({name}, {member}) == {place.offset}, "{name}.{member}");')
            source.append(f'_Static_assert(sizeof((({name} *)0)->{member}) == {place.size}, "{name}.{member}");')
    includes = f"-I{ROOT}/api", f"-I{ROOT}/tools/checkpoint"
    output_of("cc", "-fsyntax-only", *includes, "-x", "c", "-", input="\n".join(source))


@pytest.mark.skipif(not (ROOT / "build/config/gfx950").read_text().strip(), reason="gfx950 is not built")
def test_pytorch_for_rocm_gets_the_hip_back_end():
    program = """
import ctypes, torch
from libfp4 import devices, native
torch.version.hip = "7.0"
info = (ctypes.c_int32 * 4)(16)  # the start of an fp4_device_info
native.call(native.library.fp4_describe, devices.handle(torch.device("cuda", 0)), info)
print(info[2])
"""
    assert output_of(ROOT / "tests/simulate", "gfx950", sys.executable, "-c", program) == f"{native.HIP}\n"


def test_the_benchmark_runs():
    text = output_of(sys.executable, ROOT / "tools/python/bench/eager_speed.py", "--layers", "1", "--shrink", "16")
    assert len(re.findall(r"^(libfp4|bfloat16).* \d+$", text, re.MULTILINE)) == 3
