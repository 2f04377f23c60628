// muFFT, as torch_musa's SpectralOps.cpp calls it, on contiguous batches. Its work area is torch's memory.
#include <mufft.h>
#include <mufftXt.h>

#include "launch.muh"
#include "outcome.muh"

inline musaDataType_t musa_type(Type type) {
  return type == kFloat          ? MUSA_R_32F
         : type == kDouble       ? MUSA_R_64F
         : type == kComplexFloat ? MUSA_C_32F
                                 : MUSA_C_64F;
}

// Python keeps it, as two words.
struct Plan {
  alignas(8) mufftHandle handle;
  size_t work_bytes;
};

template <class>
struct MakePlan : Launches {
  Plan* plan;
  Type in, out;
  Long rank, sizes[3];

  const char* operator()(Long batches, musaStream_t) {
    Outcome succeeds;
    if (succeeds(mufftCreate(&plan->handle), "mufftCreate") &&
        succeeds(mufftSetAutoAllocation(plan->handle, 0), "mufftSetAutoAllocation"))
      succeeds(
          mufftXtMakePlanMany(plan->handle, int(rank), sizes, nullptr, 1, 1, musa_type(in), nullptr, 1, 1,
                              musa_type(out), batches, &plan->work_bytes, musa_type(in > out ? in : out)),
          "mufftXtMakePlanMany");
    return succeeds.error();
  }
};
EXPORT(make_plan, MakePlan, COMPLEXES)

template <class>
struct Transform : Launches {
  Plan* plan;
  void *in, *out, *work;
  Long forward;

  const char* operator()(Long, musaStream_t stream) const {
    Outcome succeeds;
    if (succeeds(mufftSetStream(plan->handle, stream), "mufftSetStream") &&
        succeeds(mufftSetWorkArea(plan->handle, work), "mufftSetWorkArea"))
      succeeds(mufftXtExec(plan->handle, in, out, forward ? MUFFT_FORWARD : MUFFT_INVERSE), "mufftXtExec");
    return succeeds.error();
  }
};
EXPORT(transform, Transform, COMPLEXES)

template <class>
struct DropPlan : Launches {
  Plan* plan;

  const char* operator()(Long, musaStream_t) const {
    Outcome succeeds;
    succeeds(mufftDestroy(plan->handle), "mufftDestroy");
    return succeeds.error();
  }
};
EXPORT(drop_plan, DropPlan, COMPLEXES)
