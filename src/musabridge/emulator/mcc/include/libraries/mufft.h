// muFFT in single and double precision. It computes in double.
//
// Callers: flagos-ai/FlagFFT's reference adaptor for the plain plans and transforms, and torch_musa's
// SpectralOps.cpp and MuFFTPlanCache.h for the results, the work area and mufftXt.h. The other names are only
// spelt in torch_musa's mapping table, so `selftest libraries/fft` checks them.
#pragma once

#include <emulated/elements.h>
#include <emulated/library.h>

#include <vector>

#define MUFFT_FORWARD -1
#define MUFFT_INVERSE 1

enum mufftResult_t {
  MUFFT_SUCCESS,
  MUFFT_INVALID_PLAN,
  MUFFT_ALLOC_FAILED,
  MUFFT_INVALID_TYPE,
  MUFFT_INVALID_VALUE,
  MUFFT_INTERNAL_ERROR,
  MUFFT_EXEC_FAILED,
  MUFFT_SETUP_FAILED,
  MUFFT_INVALID_SIZE,
  MUFFT_UNALIGNED_DATA,
  MUFFT_INCOMPLETE_PARAMETER_LIST,
  MUFFT_INVALID_DEVICE,
  MUFFT_PARSE_ERROR,
  MUFFT_NO_WORKSPACE,
  MUFFT_NOT_IMPLEMENTED,
  MUFFT_LICENSE_ERROR,
  MUFFT_NOT_SUPPORTED
};
enum mufftType_t {
  MUFFT_R2C = 0x2a,
  MUFFT_C2R = 0x2c,
  MUFFT_C2C = 0x29,
  MUFFT_D2Z = 0x6a,
  MUFFT_Z2D = 0x6c,
  MUFFT_Z2Z = 0x69
};
using mufftResult = mufftResult_t;
using mufftType = mufftType_t;
using mufftReal = float;
using mufftDoubleReal = double;
using mufftComplex = muComplex;
using mufftDoubleComplex = muDoubleComplex;

namespace musa_emulated {

// Splits off the smallest factor of the length at each level.
inline std::vector<Element> fourier(const std::vector<Element>& x, int sign) {
  const size_t length = x.size();
  if (length == 1) return x;
  size_t factor = 2;
  while (length % factor) ++factor;
  std::vector<Element> result(length), part(length / factor);
  for (size_t offset = 0; offset < factor; ++offset) {
    for (size_t at = 0; at < part.size(); ++at) part[at] = x[offset + at * factor];
    const std::vector<Element> spectrum = fourier(part, sign);
    for (size_t at = 0; at < length; ++at)
      result[at] +=
          spectrum[at % part.size()] * std::polar(1.0, sign * 2 * M_PI * (offset * at % length) / length);
  }
  return result;
}

struct FourierPlan {
  using Sizes = std::vector<long long>;

  struct Layout {
    musaDataType type;
    // Empty for the basic layout.
    Sizes extents;
    long long stride, distance;
  };

  Sizes sizes;
  Layout in, out;
  long long batches;
  musaStream_t stream;

  template <class Size>
  mufftResult describe(int rank, const Size* lengths, const Size* in_extents, Layout input,
                       const Size* out_extents, Layout output, long long count) {
    if (rank < 1 || rank > 3 || count < 1) return MUFFT_INVALID_SIZE;
    for (int dim = 0; dim < rank; ++dim) {
      if (lengths[dim] < 1) return MUFFT_INVALID_SIZE;
    }
    sizes.assign(lengths, lengths + rank), in = input, out = output, batches = count;
    if (in_extents && out_extents)
      in.extents.assign(in_extents, in_extents + rank), out.extents.assign(out_extents, out_extents + rank);
    return MUFFT_SUCCESS;
  }

  mufftResult run(const void* from, musaDataType from_type, void* to, musaDataType to_type, int sign) const {
    if (sizes.empty()) return MUFFT_INVALID_PLAN;
    if (from_type != in.type || to_type != out.type || !from || !to ||
        (sign != MUFFT_FORWARD && sign != MUFFT_INVERSE))
      return MUFFT_INVALID_VALUE;
    FourierPlan plan = *this;
    plan.in = resolved(in, from == to), plan.out = resolved(out, from == to);
    const auto one = [=](size_t batch) { plan.transform(from, to, batch, sign); };
    return enqueue("mufftExec", stream, batches, one) ? MUFFT_EXEC_FAILED : MUFFT_SUCCESS;
  }

 private:
  // The spectrum of real values keeps only so many along the last dimension.
  long long kept() const {
    return is_complex(in.type) && is_complex(out.type) ? sizes.back() : sizes.back() / 2 + 1;
  }

  Layout resolved(Layout layout, bool in_place) const {
    if (!layout.extents.empty()) return layout;
    layout = {layout.type, sizes, 1, 1};
    layout.extents.back() = is_complex(layout.type) ? kept() : in_place ? 2 * kept() : sizes.back();
    for (long long extent : layout.extents) layout.distance *= extent;
    return layout;
  }

  // Of the element with this row-major number, or of the one at the opposite frequency.
  long long place(const Layout& layout, long long batch, long long number, bool opposite) const {
    long long offset = 0, step = layout.stride;
    for (size_t dim = sizes.size(); dim-- > 0; step *= layout.extents[dim], number /= sizes[dim]) {
      const long long index = number % sizes[dim];
      offset += step * (opposite ? (sizes[dim] - index) % sizes[dim] : index);
    }
    return batch * layout.distance + offset;
  }

  void transform(const void* from, void* to, long long batch, int sign) const {
    long long count = 1;
    for (long long size : sizes) count *= size;
    std::vector<Element> values(count);
    for (long long at = 0; at < count; ++at) {
      const bool is_implied = is_complex(in.type) && at % sizes.back() >= kept();
      const Element value = load(from, in.type, place(in, batch, at, is_implied));
      values[at] = is_implied ? std::conj(value) : value;
    }
    long long step = count;
    for (long long size : sizes) {
      step /= size;
      std::vector<Element> line(size);
      for (long long number = 0; number < count / size; ++number) {
        Element* first = &values[number / step * step * size + number % step];
        for (long long at = 0; at < size; ++at) line[at] = first[at * step];
        line = fourier(line, sign);
        for (long long at = 0; at < size; ++at) first[at * step] = line[at];
      }
    }
    for (long long at = 0; at < count; ++at) {
      if (!is_complex(out.type) || at % sizes.back() < kept())
        store(to, out.type, place(out, batch, at, false), values[at]);
    }
  }
};

}  // namespace musa_emulated

// A pointer, where cuFFT's is an int: FlagFFT casts it as one.
using mufftHandle = musa_emulated::FourierPlan*;

inline mufftResult mufftCreate(mufftHandle* plan) {
  return *plan = new musa_emulated::FourierPlan{}, MUFFT_SUCCESS;
}
inline mufftResult mufftDestroy(mufftHandle plan) { return delete plan, MUFFT_SUCCESS; }
inline mufftResult mufftSetStream(mufftHandle plan, musaStream_t stream) {
  return plan->stream = stream, MUFFT_SUCCESS;
}

// The emulator needs no work area.
inline mufftResult mufftSetAutoAllocation(mufftHandle, int) { return MUFFT_SUCCESS; }
inline mufftResult mufftSetWorkArea(mufftHandle, void*) { return MUFFT_SUCCESS; }
inline mufftResult mufftGetSize(mufftHandle, size_t* bytes) { return *bytes = 0, MUFFT_SUCCESS; }

inline mufftResult mufftMakePlanMany(mufftHandle plan, int rank, int* sizes, int* in_extents, int in_stride,
                                     int in_distance, int* out_extents, int out_stride, int out_distance,
                                     mufftType type, int batches, size_t* work_bytes) {
  const bool is_double = type == MUFFT_D2Z || type == MUFFT_Z2D || type == MUFFT_Z2Z;
  const musaDataType real = is_double ? MUSA_R_64F : MUSA_R_32F,
                     complex = is_double ? MUSA_C_64F : MUSA_C_32F;
  const musaDataType in = type == MUFFT_R2C || type == MUFFT_D2Z ? real : complex,
                     out = type == MUFFT_C2R || type == MUFFT_Z2D ? real : complex;
  if (work_bytes) *work_bytes = 0;
  return plan->describe(rank, sizes, in_extents, {in, {}, in_stride, in_distance}, out_extents,
                        {out, {}, out_stride, out_distance}, batches);
}

inline mufftResult mufftPlanMany(mufftHandle* plan, int rank, int* sizes, int* in_extents, int in_stride,
                                 int in_distance, int* out_extents, int out_stride, int out_distance,
                                 mufftType type, int batches) {
  mufftCreate(plan);
  return mufftMakePlanMany(*plan, rank, sizes, in_extents, in_stride, in_distance, out_extents, out_stride,
                           out_distance, type, batches, nullptr);
}

inline mufftResult mufftPlan1d(mufftHandle* plan, int size, mufftType type, int batches) {
  return mufftPlanMany(plan, 1, &size, nullptr, 0, 0, nullptr, 0, 0, type, batches);
}

inline mufftResult mufftPlan2d(mufftHandle* plan, int rows, int columns, mufftType type) {
  int sizes[] = {rows, columns};
  return mufftPlanMany(plan, 2, sizes, nullptr, 0, 0, nullptr, 0, 0, type, 1);
}

inline mufftResult mufftPlan3d(mufftHandle* plan, int planes, int rows, int columns, mufftType type) {
  int sizes[] = {planes, rows, columns};
  return mufftPlanMany(plan, 3, sizes, nullptr, 0, 0, nullptr, 0, 0, type, 1);
}

#define MUSA_TRANSFORMS(Real, real, Complex, complex, both, forward, inverse)           \
  inline mufftResult both(mufftHandle plan, Complex* in, Complex* out, int direction) { \
    return plan->run(in, complex, out, complex, direction);                             \
  }                                                                                     \
  inline mufftResult forward(mufftHandle plan, Real* in, Complex* out) {                \
    return plan->run(in, real, out, complex, MUFFT_FORWARD);                            \
  }                                                                                     \
  inline mufftResult inverse(mufftHandle plan, Complex* in, Real* out) {                \
    return plan->run(in, complex, out, real, MUFFT_INVERSE);                            \
  }
MUSA_TRANSFORMS(float, MUSA_R_32F, muComplex, MUSA_C_32F, mufftExecC2C, mufftExecR2C, mufftExecC2R)
MUSA_TRANSFORMS(double, MUSA_R_64F, muDoubleComplex, MUSA_C_64F, mufftExecZ2Z, mufftExecD2Z, mufftExecZ2D)
#undef MUSA_TRANSFORMS
