#pragma once

#include <torch/headeronly/version.h>

#define MUSABRIDGE_STABLE_OVERLAY 209
#define TORCH_VERSION_2_10_0 0x020a000000000000ULL
#define TORCH_VERSION_2_11_0 0x020b000000000000ULL

// Code chooses its features by this, and the overlay has those of 2.11.
#ifdef TORCH_TARGET_VERSION
#define TORCH_FEATURE_VERSION TORCH_TARGET_VERSION
#else
#define TORCH_FEATURE_VERSION TORCH_VERSION_2_11_0
#endif
