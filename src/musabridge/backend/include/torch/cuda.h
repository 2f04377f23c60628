// torch/all.h includes this, so code that uses torch::cuda rarely includes anything else for it.
#pragma once
#pragma GCC system_header

#include <torch/musa.h>

#include_next <torch/cuda.h>
