#pragma once

#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/version.h>
#include "../../../../../../include/musabridge/stream_shims.h"

// Takes the arguments that are on `stack`, and leaves the results there.
extern "C" AOTITorchError torch_call_dispatcher(const char* name, const char* overload, StableIValue* stack,
                                                uint64_t built_for);
