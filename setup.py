"""Translate each kernel module once, and compile it for every instruction set of the target.

CYLOGIT_BUILDS, a comma-separated list, restricts the instruction sets. CYLOGIT_CHECKED=1 turns on bounds checks and
line numbers, and optimises less.
"""

import os
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("cylogit/_kernels")
CHECKED = os.environ.get("CYLOGIT_CHECKED") == "1"
GENERATED = Path("build", "checked" if CHECKED else "generated")
TARGET = sysconfig.get_platform()

if TARGET.startswith("win"):
    COMMON_FLAGS = ["/O2"]
    BUILD_FLAGS = {"baseline": [], "avx2": ["/arch:AVX2"], "avx512": ["/arch:AVX512"]}
else:
    # The two -fno flags let the compiler vectorise conditional expressions and square roots; results do not change.
    COMMON_FLAGS = ["-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fno-wrapv"]
    COMMON_FLAGS += ["-O1", "-g1"] if CHECKED else ["-O3", "-g0"]
    AVX2 = ["-mavx2", "-mfma"]
    AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512"]
    BUILD_FLAGS = {"baseline": [], "avx2": AVX2, "avx512": AVX512}

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "binding": False,
}


def builds() -> list[str]:
    if "CYLOGIT_BUILDS" in os.environ:
        return os.environ["CYLOGIT_BUILDS"].split(",")
    return list(BUILD_FLAGS) if TARGET.endswith(("x86_64", "amd64")) else ["baseline"]


def compiled(name: str, translated: Extension, build: str) -> Extension:
    """One build of a module. Object files are named after their source, so each build gets a source of its own."""
    (source,) = translated.sources
    stub = GENERATED / f"{name}.c"
    if not stub.exists():
        stub.write_text(f'#include "{Path(source).relative_to(GENERATED).as_posix()}"\n')
    return Extension(
        name,
        [stub.as_posix()],
        depends=[source, (KERNELS / "simd.h").as_posix()],
        include_dirs=[numpy.get_include(), KERNELS.as_posix()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION"), ("CYLOGIT_CHECKED", str(int(CHECKED)))],
        extra_compile_args=COMMON_FLAGS + BUILD_FLAGS[build],
    )


def extensions() -> list[Extension]:
    modules = []
    for module in cythonize(f"{KERNELS.as_posix()}/*.pyx", build_dir=str(GENERATED), compiler_directives=DIRECTIVES):
        package, _, name = module.name.rpartition(".")
        if name == "runtime":  # detects the CPU, so it must run on any
            modules.append(compiled(module.name, module, "baseline"))
        else:
            modules += [compiled(f"{package}.{build}.{name}", module, build) for build in builds()]
    return modules


setup(ext_modules=extensions(), options={"build_ext": {"parallel": os.cpu_count()}})
