// The emulator's MCCL interface; it is not the vendor's header. Each name is as torch_musa 2.7.1 uses it, in
// csrc/distributed/ProcessGroupMCCL.cpp and MCCLUtils.cpp. The numbers are NCCL's, as the casts in FlagCX's
// musa_mccl_adaptor.cc suggest. The self-test checks them.
#pragma once

#include <musa_runtime_api.h>

// The release in SDK 4.1.0, as MooreThreads/torch_musa's issue 116 lists it.
#define MCCL_MAJOR 2
#define MCCL_MINOR 11
#define MCCL_PATCH 4
#define MCCL_SUFFIX ""
#define MCCL_UNIQUE_ID_BYTES 128

typedef struct mcclComm* mcclComm_t;

typedef struct {
  char internal[MCCL_UNIQUE_ID_BYTES];
} mcclUniqueId;

typedef enum { mcclSuccess = 0, mcclSystemError = 2, mcclInvalidUsage = 5, mcclInProgress = 7 } mcclResult_t;

typedef enum { mcclSum = 0, mcclProd = 1, mcclMax = 2, mcclMin = 3, mcclAvg = 4 } mcclRedOp_t;

// FlagCX shows mcclChar. The other second names, and the wide unsigned types, are a guess that the self-test
// checks too.
typedef enum {
  mcclInt8 = 0,
  mcclChar = 0,
  mcclUint8 = 1,
  mcclInt32 = 2,
  mcclInt = 2,
  mcclUint32 = 3,
  mcclInt64 = 4,
  mcclUint64 = 5,
  mcclFloat16 = 6,
  mcclHalf = 6,
  mcclFloat = 7,
  mcclFloat32 = 7,
  mcclFloat64 = 8,
  mcclDouble = 8,
  mcclBfloat16 = 9
} mcclDataType_t;

#ifdef __cplusplus
extern "C" {
#endif

mcclResult_t mcclGetVersion(int* version);
const char* mcclGetErrorString(mcclResult_t result);

mcclResult_t mcclGetUniqueId(mcclUniqueId* id);
mcclResult_t mcclCommInitRank(mcclComm_t* comm, int size, mcclUniqueId id, int rank);
mcclResult_t mcclCommCount(mcclComm_t comm, int* size);
mcclResult_t mcclCommUserRank(mcclComm_t comm, int* rank);
mcclResult_t mcclCommGetAsyncError(mcclComm_t comm, mcclResult_t* error);
mcclResult_t mcclCommAbort(mcclComm_t comm);
mcclResult_t mcclCommDestroy(mcclComm_t comm);

mcclResult_t mcclGroupStart(void);
mcclResult_t mcclGroupEnd(void);

mcclResult_t mcclAllReduce(const void* from, void* to, size_t count, mcclDataType_t type, mcclRedOp_t op,
                           mcclComm_t comm, musaStream_t stream);
mcclResult_t mcclReduce(const void* from, void* to, size_t count, mcclDataType_t type, mcclRedOp_t op,
                        int root, mcclComm_t comm, musaStream_t stream);
mcclResult_t mcclReduceScatter(const void* from, void* to, size_t count, mcclDataType_t type, mcclRedOp_t op,
                               mcclComm_t comm, musaStream_t stream);
mcclResult_t mcclAllGather(const void* from, void* to, size_t count, mcclDataType_t type, mcclComm_t comm,
                           musaStream_t stream);
mcclResult_t mcclBroadcast(const void* from, void* to, size_t count, mcclDataType_t type, int root,
                           mcclComm_t comm, musaStream_t stream);
mcclResult_t mcclBcast(void* data, size_t count, mcclDataType_t type, int root, mcclComm_t comm,
                       musaStream_t stream);
mcclResult_t mcclSend(const void* from, size_t count, mcclDataType_t type, int peer, mcclComm_t comm,
                      musaStream_t stream);
mcclResult_t mcclRecv(void* to, size_t count, mcclDataType_t type, int peer, mcclComm_t comm,
                      musaStream_t stream);

#ifdef __cplusplus
}
#endif
