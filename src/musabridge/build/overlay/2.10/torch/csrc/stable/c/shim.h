#pragma once
#pragma GCC system_header

#include "../../../../../../include/musabridge/stream_shims.h"

#include_next <torch/csrc/stable/c/shim.h>
