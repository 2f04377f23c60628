// Reads and writes an element whose type is known only at run time.
#pragma once

#include <library_types.h>
#include <muComplex.h>
#include <musa_bf16.h>
#include <musa_fp16.h>

#include <complex>

namespace musa_emulated {

using Element = std::complex<double>;

inline bool is_complex(musaDataType type) { return type == MUSA_C_32F || type == MUSA_C_64F; }

inline Element load(const void* data, musaDataType type, long long at) {
  // clang-format off
  switch (type) {
    case MUSA_R_8I: return static_cast<const signed char*>(data)[at];
    case MUSA_R_32I: return static_cast<const int*>(data)[at];
    case MUSA_R_16F: return __half2float(static_cast<const __half*>(data)[at]);
    case MUSA_R_16BF: return __bfloat162float(static_cast<const __mt_bfloat16*>(data)[at]);
    case MUSA_R_32F: return static_cast<const float*>(data)[at];
    case MUSA_R_64F: return static_cast<const double*>(data)[at];
    case MUSA_C_32F: return Element(static_cast<const std::complex<float>*>(data)[at]);
    default: return static_cast<const Element*>(data)[at];
  }
  // clang-format on
}

inline void store(void* data, musaDataType type, long long at, Element value) {
  // clang-format off
  switch (type) {
    case MUSA_R_32I: static_cast<int*>(data)[at] = static_cast<long long>(value.real()); break;
    case MUSA_R_16F: static_cast<__half*>(data)[at] = __double2half(value.real()); break;
    case MUSA_R_16BF: static_cast<__mt_bfloat16*>(data)[at] = __double2bfloat16(value.real()); break;
    case MUSA_R_32F: static_cast<float*>(data)[at] = value.real(); break;
    case MUSA_R_64F: static_cast<double*>(data)[at] = value.real(); break;
    case MUSA_C_32F: static_cast<std::complex<float>*>(data)[at] = value; break;
    default: static_cast<Element*>(data)[at] = value;
  }
  // clang-format on
}

}  // namespace musa_emulated
