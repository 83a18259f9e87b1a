from setuptools import setup

setup(
    cffi_modules=["csrc/build_extension.py:builder"],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
