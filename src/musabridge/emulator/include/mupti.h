// The emulator's MUPTI interface. It is not the vendor's header: it has the names that Torch-FL's
// csrc/profiler/musa_mupti_device_tracer.cc and MooreThreads/kineto's libkineto/src/ use. No open source
// shows the enumerators' numbers or the order of the fields, so code must go by the names.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct MUctx_st* MUcontext;

typedef enum {
  MUPTI_SUCCESS,
  MUPTI_ERROR_INVALID_PARAMETER,
  MUPTI_ERROR_MAX_LIMIT_REACHED,
  MUPTI_ERROR_UNKNOWN
} MUptiResult;

typedef enum {
  MUPTI_ACTIVITY_KIND_MEMCPY,
  MUPTI_ACTIVITY_KIND_MEMSET,
  MUPTI_ACTIVITY_KIND_KERNEL,
  MUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
  MUPTI_ACTIVITY_KIND_DRIVER,
  MUPTI_ACTIVITY_KIND_RUNTIME,
  MUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION
} MUpti_ActivityKind;

typedef enum {
  MUPTI_ACTIVITY_MEMCPY_KIND_HTOH,
  MUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
  MUPTI_ACTIVITY_MEMCPY_KIND_DTOH,
  MUPTI_ACTIVITY_MEMCPY_KIND_DTOD,
  MUPTI_ACTIVITY_MEMCPY_KIND_PTOP
} MUpti_ActivityMemcpyKind;

typedef enum {
  MUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0,
  MUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM1
} MUpti_ExternalCorrelationKind;

typedef enum { MUPTI_CB_DOMAIN_DRIVER_API, MUPTI_CB_DOMAIN_RUNTIME_API } MUpti_CallbackDomain;
typedef enum { MUPTI_ACTIVITY_FLAG_FLUSH_FORCED = 1 } MUpti_ActivityFlag;

typedef struct {
  MUpti_ActivityKind kind;
} MUpti_Activity;

typedef struct {
  MUpti_ActivityKind kind;
  uint64_t start, end;
  uint32_t deviceId, streamId, correlationId;
  int32_t gridX, gridY, gridZ, blockX, blockY, blockZ;
  const char* name;
} MUpti_ActivityKernel6;

typedef struct {
  MUpti_ActivityKind kind;
  uint64_t start, end;
  uint32_t deviceId, streamId, correlationId;
  uint64_t bytes;
  uint8_t copyKind;
} MUpti_ActivityMemcpy4;

typedef struct {
  MUpti_ActivityKind kind;
  uint64_t start, end;
  uint32_t deviceId, streamId, correlationId;
  uint64_t bytes;
} MUpti_ActivityMemset3;

typedef struct {
  MUpti_ActivityKind kind;
  uint64_t start, end;
  uint32_t cbid, threadId, correlationId;
} MUpti_ActivityAPI;

typedef struct {
  MUpti_ActivityKind kind;
  MUpti_ExternalCorrelationKind externalKind;
  uint64_t externalId;
  uint32_t correlationId;
} MUpti_ActivityExternalCorrelation;

typedef void (*MUpti_BuffersCallbackRequestFunc)(uint8_t** buffer, size_t* size, size_t* max_records);
typedef void (*MUpti_BuffersCallbackCompleteFunc)(MUcontext context, uint32_t stream, uint8_t* buffer,
                                                  size_t size, size_t valid_size);

#ifdef __cplusplus
extern "C" {
#endif

MUptiResult muptiActivityRegisterCallbacks(MUpti_BuffersCallbackRequestFunc request,
                                           MUpti_BuffersCallbackCompleteFunc complete);
MUptiResult muptiActivityEnable(MUpti_ActivityKind kind);
MUptiResult muptiActivityDisable(MUpti_ActivityKind kind);
MUptiResult muptiActivityFlushAll(uint32_t flags);
MUptiResult muptiActivityGetNextRecord(uint8_t* buffer, size_t valid_size, MUpti_Activity** record);
MUptiResult muptiActivityPushExternalCorrelationId(MUpti_ExternalCorrelationKind kind, uint64_t id);
MUptiResult muptiActivityPopExternalCorrelationId(MUpti_ExternalCorrelationKind kind, uint64_t* last);
MUptiResult muptiGetTimestamp(uint64_t* timestamp);
MUptiResult muptiGetCallbackName(MUpti_CallbackDomain domain, uint32_t cbid, const char** name);

#ifdef __cplusplus
}
#endif
