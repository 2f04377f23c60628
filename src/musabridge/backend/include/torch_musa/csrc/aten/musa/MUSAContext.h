#pragma once

#include <torch_musa/csrc/aten/musa/MUSAContextLight.h>

// Code written for ATen/cuda/CUDAContext.h counts on these.
#include <ATen/Context.h>
#include <c10/util/Logging.h>
