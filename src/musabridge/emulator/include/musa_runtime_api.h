// The emulator's MUSA runtime interface. Written from the public correspondence between MUSA's and
// CUDA's runtime names; it is not the vendor's header. Enumerators keep CUDA's numbers.
#pragma once

#include <stddef.h>

#define MUSART_VERSION 50100

// name, number, message
#define MUSA_EMULATOR_ERRORS(X)                                                                 \
  X(musaSuccess, 0, "no error")                                                                 \
  X(musaErrorInvalidValue, 1, "invalid argument")                                               \
  X(musaErrorMemoryAllocation, 2, "out of memory")                                              \
  X(musaErrorInitializationError, 3, "initialization error")                                    \
  X(musaErrorMusartUnloading, 4, "driver shutting down")                                        \
  X(musaErrorInvalidConfiguration, 9, "invalid configuration argument")                         \
  X(musaErrorInvalidMemcpyDirection, 21, "invalid copy direction for memcpy")                   \
  X(musaErrorInsufficientDriver, 35, "the driver is missing or too old")                        \
  X(musaErrorNoDevice, 100, "no MUSA-capable device is detected")                               \
  X(musaErrorInvalidDevice, 101, "invalid device ordinal")                                      \
  X(musaErrorMapBufferObjectFailed, 205, "mapping of buffer object failed")                     \
  X(musaErrorNoKernelImageForDevice, 209, "no kernel image is available for the device")        \
  X(musaErrorInvalidResourceHandle, 400, "invalid resource handle")                             \
  X(musaErrorIllegalState, 401, "the operation cannot be performed in the present state")       \
  X(musaErrorNotReady, 600, "device not ready")                                                 \
  X(musaErrorIllegalAddress, 700, "an illegal memory access was encountered")                   \
  X(musaErrorPeerAccessAlreadyEnabled, 704, "peer access is already enabled")                   \
  X(musaErrorAssert, 710, "device-side assert triggered")                                       \
  X(musaErrorHostMemoryAlreadyRegistered, 712, "the memory range is already mapped")            \
  X(musaErrorHostMemoryNotRegistered, 713, "the pointer is not in a registered range")          \
  X(musaErrorLaunchFailure, 719, "unspecified launch failure")                                  \
  X(musaErrorNotSupported, 801, "operation not supported")                                      \
  X(musaErrorStreamCaptureUnsupported, 900, "not permitted while a stream is capturing")        \
  X(musaErrorStreamCaptureInvalidated, 901, "an earlier error has spoilt the capture")          \
  X(musaErrorStreamCaptureMerge, 902, "two separate captures would be merged")                  \
  X(musaErrorStreamCaptureUnmatched, 903, "the capture did not begin in this stream")           \
  X(musaErrorStreamCaptureUnjoined, 904, "a stream that joined the capture was not waited for") \
  X(musaErrorStreamCaptureIsolation, 905, "a capture cannot wait for work outside it")          \
  X(musaErrorStreamCaptureImplicit, 906, "the default stream would wait for a capture")         \
  X(musaErrorCapturedEvent, 907, "the event was last recorded in a capture")                    \
  X(musaErrorUnknown, 999, "unknown error")

#define MUSA_EMULATOR_ENUMERATOR(name, number, message) name = number,
typedef enum musaError { MUSA_EMULATOR_ERRORS(MUSA_EMULATOR_ENUMERATOR) } musaError_t;
#undef MUSA_EMULATOR_ENUMERATOR

// Opaque. The tags are CUDA's so that, on NVIDIA, a kernel launch takes these handles as they are.
typedef struct CUstream_st* musaStream_t;
typedef struct CUevent_st* musaEvent_t;
typedef struct CUgraph_st* musaGraph_t;
typedef struct CUgraphExec_st* musaGraphExec_t;
typedef struct CUgraphNode_st* musaGraphNode_t;
typedef void (*musaHostFn_t)(void* user_data);

#define musaStreamDefault 0x0
#define musaStreamNonBlocking 0x1
#define musaEventDefault 0x0
#define musaEventBlockingSync 0x1
#define musaEventDisableTiming 0x2
#define musaEventInterprocess 0x4
#define musaIpcMemLazyEnablePeerAccess 0x1
#define MUSA_IPC_HANDLE_SIZE 64
#define musaHostAllocDefault 0x0
#define musaHostAllocPortable 0x1
#define musaHostAllocMapped 0x2
#define musaHostRegisterDefault 0x0

typedef enum musaMemcpyKind {
  musaMemcpyHostToHost = 0,
  musaMemcpyHostToDevice = 1,
  musaMemcpyDeviceToHost = 2,
  musaMemcpyDeviceToDevice = 3,
  musaMemcpyDefault = 4
} musaMemcpyKind;

typedef enum musaStreamCaptureMode {
  musaStreamCaptureModeGlobal = 0,
  musaStreamCaptureModeThreadLocal = 1,
  musaStreamCaptureModeRelaxed = 2
} musaStreamCaptureMode;

typedef enum musaStreamCaptureStatus {
  musaStreamCaptureStatusNone = 0,
  musaStreamCaptureStatusActive = 1,
  musaStreamCaptureStatusInvalidated = 2
} musaStreamCaptureStatus;

typedef enum musaMemoryType {
  musaMemoryTypeUnregistered = 0,
  musaMemoryTypeHost = 1,
  musaMemoryTypeDevice = 2,
  musaMemoryTypeManaged = 3
} musaMemoryType;

typedef struct musaPointerAttributes {
  musaMemoryType type;
  int device;
  void* devicePointer;
  void* hostPointer;
} musaPointerAttributes;

typedef struct musaIpcMemHandle_st {
  char reserved[MUSA_IPC_HANDLE_SIZE];
} musaIpcMemHandle_t;

typedef struct musaIpcEventHandle_st {
  char reserved[MUSA_IPC_HANDLE_SIZE];
} musaIpcEventHandle_t;

// attribute, number, the field of musaDeviceProp that holds it
#define MUSA_EMULATOR_ATTRIBUTES(X)                                              \
  X(musaDevAttrMaxThreadsPerBlock, 1, maxThreadsPerBlock)                        \
  X(musaDevAttrMaxBlockDimX, 2, maxThreadsDim[0])                                \
  X(musaDevAttrMaxBlockDimY, 3, maxThreadsDim[1])                                \
  X(musaDevAttrMaxBlockDimZ, 4, maxThreadsDim[2])                                \
  X(musaDevAttrMaxGridDimX, 5, maxGridSize[0])                                   \
  X(musaDevAttrMaxGridDimY, 6, maxGridSize[1])                                   \
  X(musaDevAttrMaxGridDimZ, 7, maxGridSize[2])                                   \
  X(musaDevAttrMaxSharedMemoryPerBlock, 8, sharedMemPerBlock)                    \
  X(musaDevAttrTotalConstantMemory, 9, totalConstMem)                            \
  X(musaDevAttrWarpSize, 10, warpSize)                                           \
  X(musaDevAttrMaxRegistersPerBlock, 12, regsPerBlock)                           \
  X(musaDevAttrClockRate, 13, clockRate)                                         \
  X(musaDevAttrMultiProcessorCount, 16, multiProcessorCount)                     \
  X(musaDevAttrIntegrated, 18, integrated)                                       \
  X(musaDevAttrPciBusId, 33, pciBusID)                                           \
  X(musaDevAttrPciDeviceId, 34, pciDeviceID)                                     \
  X(musaDevAttrMemoryClockRate, 36, memoryClockRate)                             \
  X(musaDevAttrGlobalMemoryBusWidth, 37, memoryBusWidth)                         \
  X(musaDevAttrL2CacheSize, 38, l2CacheSize)                                     \
  X(musaDevAttrMaxThreadsPerMultiProcessor, 39, maxThreadsPerMultiProcessor)     \
  X(musaDevAttrPciDomainId, 50, pciDomainID)                                     \
  X(musaDevAttrComputeCapabilityMajor, 75, major)                                \
  X(musaDevAttrComputeCapabilityMinor, 76, minor)                                \
  X(musaDevAttrMaxSharedMemoryPerMultiprocessor, 81, sharedMemPerMultiprocessor) \
  X(musaDevAttrMaxRegistersPerMultiprocessor, 82, regsPerMultiprocessor)         \
  X(musaDevAttrIsMultiGpuBoard, 84, isMultiGpuBoard)                             \
  X(musaDevAttrMaxSharedMemoryPerBlockOptin, 97, sharedMemPerBlockOptin)

#define MUSA_EMULATOR_ENUMERATOR(name, number, field) name = number,
typedef enum musaDeviceAttr { MUSA_EMULATOR_ATTRIBUTES(MUSA_EMULATOR_ENUMERATOR) } musaDeviceAttr;
#undef MUSA_EMULATOR_ENUMERATOR

typedef struct musaDeviceProp {
  char name[256];
  size_t totalGlobalMem;
  size_t totalConstMem;
  size_t sharedMemPerBlock;
  size_t sharedMemPerBlockOptin;
  size_t sharedMemPerMultiprocessor;
  int major;
  int minor;
  int warpSize;
  int clockRate;  // kHz
  int multiProcessorCount;
  int maxThreadsPerBlock;
  int maxThreadsPerMultiProcessor;
  int maxThreadsDim[3];
  int maxGridSize[3];
  int regsPerBlock;
  int regsPerMultiprocessor;
  int l2CacheSize;
  int integrated;
  int isMultiGpuBoard;
  int memoryClockRate;  // kHz
  int memoryBusWidth;   // bits
  int pciDomainID;
  int pciBusID;
  int pciDeviceID;
} musaDeviceProp;

#ifdef __cplusplus
#define MUSA_DEFAULT(value) = value
extern "C" {
#else
#define MUSA_DEFAULT(value)
#endif

const char* musaGetErrorName(musaError_t error);
const char* musaGetErrorString(musaError_t error);
musaError_t musaGetLastError(void);
musaError_t musaPeekAtLastError(void);
musaError_t musaRuntimeGetVersion(int* version);
musaError_t musaDriverGetVersion(int* version);

musaError_t musaGetDeviceCount(int* count);
musaError_t musaGetDevice(int* device);
musaError_t musaSetDevice(int device);
musaError_t musaGetDeviceProperties(musaDeviceProp* properties, int device);
musaError_t musaDeviceGetAttribute(int* value, musaDeviceAttr attribute, int device);
musaError_t musaDeviceGetStreamPriorityRange(int* least, int* greatest);
musaError_t musaDeviceCanAccessPeer(int* can_access, int device, int peer);
musaError_t musaDeviceSynchronize(void);

musaError_t musaMalloc(void** pointer, size_t bytes);
musaError_t musaFree(void* pointer);
musaError_t musaMallocHost(void** pointer, size_t bytes);
musaError_t musaHostAlloc(void** pointer, size_t bytes, unsigned int flags);
musaError_t musaFreeHost(void* pointer);
musaError_t musaHostRegister(void* pointer, size_t bytes, unsigned int flags);
musaError_t musaHostUnregister(void* pointer);
// As torch_musa's allocator of pinned memory calls it.
musaError_t musaHostGetDevicePointer(void** on_device, void* on_host, unsigned int flags);
musaError_t musaMemGetInfo(size_t* free_bytes, size_t* total_bytes);
musaError_t musaPointerGetAttributes(musaPointerAttributes* attributes, const void* pointer);
musaError_t musaMemcpy(void* to, const void* from, size_t bytes, musaMemcpyKind kind);
musaError_t musaMemcpyAsync(void* to, const void* from, size_t bytes, musaMemcpyKind kind,
                            musaStream_t stream MUSA_DEFAULT(0));
musaError_t musaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                                musaStream_t stream MUSA_DEFAULT(0));
musaError_t musaMemset(void* to, int byte, size_t bytes);
musaError_t musaMemsetAsync(void* to, int byte, size_t bytes, musaStream_t stream MUSA_DEFAULT(0));

musaError_t musaStreamCreate(musaStream_t* stream);
musaError_t musaStreamCreateWithFlags(musaStream_t* stream, unsigned int flags);
musaError_t musaStreamCreateWithPriority(musaStream_t* stream, unsigned int flags, int priority);
musaError_t musaStreamGetPriority(musaStream_t stream, int* priority);
musaError_t musaStreamDestroy(musaStream_t stream);
musaError_t musaStreamQuery(musaStream_t stream);
musaError_t musaStreamSynchronize(musaStream_t stream);
musaError_t musaStreamWaitEvent(musaStream_t stream, musaEvent_t event, unsigned int flags MUSA_DEFAULT(0));
musaError_t musaLaunchHostFunc(musaStream_t stream, musaHostFn_t function, void* user_data);

musaError_t musaEventCreate(musaEvent_t* event);
musaError_t musaEventCreateWithFlags(musaEvent_t* event, unsigned int flags);
musaError_t musaEventDestroy(musaEvent_t event);
musaError_t musaEventRecord(musaEvent_t event, musaStream_t stream MUSA_DEFAULT(0));
musaError_t musaEventQuery(musaEvent_t event);
musaError_t musaEventSynchronize(musaEvent_t event);
musaError_t musaEventElapsedTime(float* milliseconds, musaEvent_t start, musaEvent_t end);

// As torch_musa's MUSACachingAllocator.cpp and MUSAEvent.h call them.
musaError_t musaIpcGetMemHandle(musaIpcMemHandle_t* handle, void* pointer);
musaError_t musaIpcOpenMemHandle(void** pointer, musaIpcMemHandle_t handle, unsigned int flags);
musaError_t musaIpcCloseMemHandle(void* pointer);
musaError_t musaIpcGetEventHandle(musaIpcEventHandle_t* handle, musaEvent_t event);
musaError_t musaIpcOpenEventHandle(musaEvent_t* event, musaIpcEventHandle_t handle);

musaError_t musaStreamBeginCapture(musaStream_t stream, musaStreamCaptureMode mode);
musaError_t musaStreamEndCapture(musaStream_t stream, musaGraph_t* graph);
musaError_t musaStreamIsCapturing(musaStream_t stream, musaStreamCaptureStatus* status);
musaError_t musaStreamGetCaptureInfo(musaStream_t stream, musaStreamCaptureStatus* status,
                                     unsigned long long* id MUSA_DEFAULT(0));
// This and musaGraphInstantiate are as torch_musa's MUSAGraph.cpp calls them.
musaError_t musaStreamGetCaptureInfo_v2(musaStream_t stream, musaStreamCaptureStatus* status,
                                        unsigned long long* id, musaGraph_t* graph,
                                        const musaGraphNode_t** dependencies, size_t* count);
musaError_t musaThreadExchangeStreamCaptureMode(musaStreamCaptureMode* mode);
musaError_t musaGraphGetNodes(musaGraph_t graph, musaGraphNode_t* nodes, size_t* count);
musaError_t musaGraphDebugDotPrint(musaGraph_t graph, const char* path, unsigned int flags);
musaError_t musaGraphDestroy(musaGraph_t graph);
musaError_t musaGraphInstantiate(musaGraphExec_t* executable, musaGraph_t graph, musaGraphNode_t* failed,
                                 char* log, size_t log_bytes);
musaError_t musaGraphInstantiateWithFlags(musaGraphExec_t* executable, musaGraph_t graph,
                                          unsigned long long flags MUSA_DEFAULT(0));
musaError_t musaGraphLaunch(musaGraphExec_t executable, musaStream_t stream);
musaError_t musaGraphExecDestroy(musaGraphExec_t executable);

#ifdef __cplusplus
}

template <class T>
inline musaError_t musaMalloc(T** pointer, size_t bytes) {
  return musaMalloc(reinterpret_cast<void**>(pointer), bytes);
}

template <class T>
inline musaError_t musaMallocHost(T** pointer, size_t bytes) {
  return musaMallocHost(reinterpret_cast<void**>(pointer), bytes);
}
#endif

#undef MUSA_DEFAULT
