// MCCL's types and operations, on the host.
#pragma once

#include <mccl.h>

namespace musa::emulator {

// Zero for a type that MCCL lacks.
size_t size_of(mcclDataType_t type);
// `parts` has each rank's `count` elements in turn. They are combined in that order, so all ranks agree.
void reduce(const char* parts, int ranks, size_t count, mcclDataType_t type, mcclRedOp_t op, char* to);

}  // namespace musa::emulator
