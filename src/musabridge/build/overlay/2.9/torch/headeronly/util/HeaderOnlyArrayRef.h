#pragma once

#include <c10/util/ArrayRef.h>

namespace torch::headeronly {
template <class T>
using HeaderOnlyArrayRef = c10::ArrayRef<T>;
using IntHeaderOnlyArrayRef = c10::IntArrayRef;
}  // namespace torch::headeronly
