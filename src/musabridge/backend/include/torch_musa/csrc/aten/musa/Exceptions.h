#pragma once

#include <torch_musa/csrc/core/MUSAException.h>

#define AT_MUSA_CHECK(call) C10_MUSA_CHECK(call)

// Each of these libraries reports success as zero.
#define MUSABRIDGE_CHECK_STATUS(library, call)                                                      \
  do {                                                                                              \
    const int musabridge_status = static_cast<int>(call);                                           \
    TORCH_CHECK(musabridge_status == 0, library " error ", musabridge_status, " from `" #call "`"); \
  } while (false)

#define AT_MUSA_DRIVER_CHECK(call) MUSABRIDGE_CHECK_STATUS("MUSA driver", call)
#define TORCH_MUSABLAS_CHECK(call) MUSABRIDGE_CHECK_STATUS("muBLAS", call)
#define TORCH_MUSASPARSE_CHECK(call) MUSABRIDGE_CHECK_STATUS("muSPARSE", call)
#define TORCH_MUSOLVER_CHECK(call) MUSABRIDGE_CHECK_STATUS("muSOLVER", call)
