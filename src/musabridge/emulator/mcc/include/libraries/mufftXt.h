// muFFT's plans for any type, as torch_musa's MuFFTPlanCache.h and SpectralOps.cpp call them.
#pragma once

#include <mufft.h>

inline mufftResult mufftXtMakePlanMany(mufftHandle plan, int rank, long long* sizes, long long* in_extents,
                                       long long in_stride, long long in_distance, musaDataType in,
                                       long long* out_extents, long long out_stride, long long out_distance,
                                       musaDataType out, long long batches, size_t* work_bytes,
                                       musaDataType complex) {
  const musaDataType real = complex == MUSA_C_64F ? MUSA_R_64F : MUSA_R_32F;
  const bool fits = in == complex ? out == complex || out == real : in == real && out == complex;
  if (!fits || !musa_emulated::is_complex(complex)) return MUFFT_NOT_SUPPORTED;
  *work_bytes = 0;
  return plan->describe(rank, sizes, in_extents, {in, {}, in_stride, in_distance}, out_extents,
                        {out, {}, out_stride, out_distance}, batches);
}

inline mufftResult mufftXtExec(mufftHandle plan, void* in, void* out, int direction) {
  if (!musa_emulated::is_complex(plan->in.type)) direction = MUFFT_FORWARD;
  if (!musa_emulated::is_complex(plan->out.type)) direction = MUFFT_INVERSE;
  return plan->run(in, plan->in.type, out, plan->out.type, direction);
}
