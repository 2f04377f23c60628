// The types of the libraries' operands, as torch_musa's MuFFTPlanCache.h and llama.cpp's ggml pass them.
#pragma once

typedef enum musaDataType_t {
  MUSA_R_32F = 0,
  MUSA_R_64F = 1,
  MUSA_R_16F = 2,
  MUSA_R_8I = 3,
  MUSA_C_32F = 4,
  MUSA_C_64F = 5,
  MUSA_R_32I = 10,
  MUSA_R_16BF = 14
} musaDataType;
