// Adds the names that torch 2.9 still keeps in c10/core/ScalarType.h. That header includes this one, so
// they are declared here first.
#pragma once
#pragma GCC system_header

#include_next <torch/headeronly/core/ScalarType.h>

namespace c10 {
template <typename T>
struct CppTypeToScalarType;
inline const char* toString(ScalarType type);
namespace impl {
template <ScalarType N>
struct ScalarTypeToCPPType;
}
}  // namespace c10

namespace torch::headeronly {
using c10::CppTypeToScalarType;
using c10::toString;
namespace impl {
template <ScalarType N>
using ScalarTypeToCPPTypeT = typename c10::impl::ScalarTypeToCPPType<N>::type;
}
}  // namespace torch::headeronly

#include <c10/core/ScalarType.h>
