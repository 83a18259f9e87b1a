from glob import glob

from setuptools import Extension, setup

# Not a Python module: it is loaded ahead of MPI, also into programs that have no Python.
interposer = Extension(
    "hccl_mpi.native._interposer",
    sources=sorted(glob("csrc/interpose/*.c")),
    depends=sorted(glob("csrc/interpose/*.h")),
    include_dirs=["csrc"],
    define_macros=[("_GNU_SOURCE", None)],
    extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden", "-pthread"],
    extra_link_args=["-pthread", "-ldl", "-lm"],
    py_limited_api=True,
)

setup(
    cffi_modules=["csrc/build_extension.py:builder"],
    ext_modules=[interposer],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
