from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="fused-norm",
    version="1.0",
    packages=["fused_norm"],
    package_dir={"": "src"},
    ext_modules=[CUDAExtension("fused_norm._C", ["rms_norm.cu"], extra_compile_args={"nvcc": ["-O3"]})],
    cmdclass={"build_ext": BuildExtension},
)
