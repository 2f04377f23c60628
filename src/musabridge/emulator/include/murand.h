// The emulator's muRAND interface, written from what openly licensed callers pass to it.
#pragma once

#include <musa_runtime_api.h>

typedef struct murandGenerator* murandGenerator_t;

typedef enum { MURAND_RNG_PSEUDO_PHILOX4_32_10 } murandRngType_t;

typedef enum {
  MURAND_STATUS_SUCCESS,
  MURAND_STATUS_NOT_INITIALIZED,
  MURAND_STATUS_ALLOCATION_FAILED,
  MURAND_STATUS_TYPE_ERROR,
  MURAND_STATUS_OUT_OF_RANGE,
  MURAND_STATUS_LENGTH_NOT_MULTIPLE,
  MURAND_STATUS_LAUNCH_FAILURE,
  MURAND_STATUS_PREEXISTING_FAILURE,
  MURAND_STATUS_ARCH_MISMATCH,
  MURAND_STATUS_NOT_IMPLEMENTED
} murandStatus_t;

#ifdef __cplusplus
extern "C" {
#endif

murandStatus_t murandCreateGenerator(murandGenerator_t* generator, murandRngType_t type);
murandStatus_t murandDestroyGenerator(murandGenerator_t generator);
murandStatus_t murandSetStream(murandGenerator_t generator, musaStream_t stream);
murandStatus_t murandSetPseudoRandomGeneratorSeed(murandGenerator_t generator, unsigned long long seed);
murandStatus_t murandSetGeneratorOffset(murandGenerator_t generator, unsigned long long offset);
murandStatus_t murandGenerate(murandGenerator_t generator, unsigned int* out, size_t count);
murandStatus_t murandGenerateLongLong(murandGenerator_t generator, unsigned long long* out, size_t count);
murandStatus_t murandGenerateUniform(murandGenerator_t generator, float* out, size_t count);
murandStatus_t murandGenerateUniformDouble(murandGenerator_t generator, double* out, size_t count);
murandStatus_t murandGenerateNormal(murandGenerator_t generator, float* out, size_t count, float mean,
                                    float std);
murandStatus_t murandGenerateNormalDouble(murandGenerator_t generator, double* out, size_t count, double mean,
                                          double std);

#ifdef __cplusplus
}
#endif
