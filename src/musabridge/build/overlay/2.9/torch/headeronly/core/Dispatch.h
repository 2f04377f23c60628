#pragma once

#include <torch/headeronly/core/ScalarType.h>
#include <torch/headeronly/util/Exception.h>

#define THO_PRIVATE_CASE_TYPE_USING_HINT(dtype, alias, ...)                                \
  case dtype: {                                                                            \
    using alias [[maybe_unused]] = ::torch::headeronly::impl::ScalarTypeToCPPTypeT<dtype>; \
    return __VA_ARGS__();                                                                  \
  }

#define THO_DISPATCH_CASE(dtype, ...) THO_PRIVATE_CASE_TYPE_USING_HINT(dtype, scalar_t, __VA_ARGS__)

#define THO_DISPATCH_SWITCH(dtype, name, ...)                                            \
  [&] {                                                                                  \
    const ::torch::headeronly::ScalarType musabridge_dtype = dtype;                      \
    switch (musabridge_dtype) {                                                          \
      __VA_ARGS__                                                                        \
      default:                                                                           \
        throw std::runtime_error(std::string("\"") + name + "\" not implemented for '" + \
                                 ::c10::toString(musabridge_dtype) + "'");               \
    }                                                                                    \
  }()
