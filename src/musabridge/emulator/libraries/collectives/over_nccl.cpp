// MCCL, forwarded to the NCCL that came with torch. Handles and numbers are the same on both sides.
#include <dlfcn.h>
#include <mccl.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <vector>

namespace {

constexpr char kNccl[] = "libnccl.so.2";

void* open_nccl() {
  std::vector<std::string> variables;
  for (char** each = environ; *each; ++each) variables.emplace_back(*each);
  for (const std::string& variable : variables) {
    const size_t equals = variable.find('=');
    if (variable.starts_with("MCCL_") && equals != std::string::npos)
      setenv(("N" + variable.substr(1, equals - 1)).c_str(), variable.c_str() + equals + 1, 1);
  }
  return dlopen(kNccl, RTLD_NOW);
}

// While this library loads, since the environment must not change under NCCL's threads.
void* const nccl = open_nccl();

template <class Function>
Function* twin(Function*, const char* name) {
  return nccl ? reinterpret_cast<Function*>(dlsym(nccl, name)) : nullptr;
}

}  // namespace

#define FORWARD(name, parameters, arguments)                     \
  mcclResult_t mccl##name parameters {                           \
    static const auto function = twin(mccl##name, "nccl" #name); \
    return function ? function arguments : mcclSystemError;      \
  }

// clang-format off
FORWARD(GetUniqueId, (mcclUniqueId* id), (id))
FORWARD(CommInitRank, (mcclComm_t* comm, int size, mcclUniqueId id, int rank), (comm, size, id, rank))
FORWARD(CommCount, (mcclComm_t comm, int* size), (comm, size))
FORWARD(CommUserRank, (mcclComm_t comm, int* rank), (comm, rank))
FORWARD(CommGetAsyncError, (mcclComm_t comm, mcclResult_t* error), (comm, error))
FORWARD(CommAbort, (mcclComm_t comm), (comm))
FORWARD(CommDestroy, (mcclComm_t comm), (comm))
FORWARD(GroupStart, (), ())
FORWARD(GroupEnd, (), ())
#define TYPED size_t count, mcclDataType_t type
#define QUEUED mcclComm_t comm, musaStream_t stream
FORWARD(AllReduce, (const void* from, void* to, TYPED, mcclRedOp_t op, QUEUED), (from, to, count, type, op, comm, stream))
FORWARD(Reduce, (const void* from, void* to, TYPED, mcclRedOp_t op, int root, QUEUED), (from, to, count, type, op, root, comm, stream))
FORWARD(ReduceScatter, (const void* from, void* to, TYPED, mcclRedOp_t op, QUEUED), (from, to, count, type, op, comm, stream))
FORWARD(AllGather, (const void* from, void* to, TYPED, QUEUED), (from, to, count, type, comm, stream))
FORWARD(Broadcast, (const void* from, void* to, TYPED, int root, QUEUED), (from, to, count, type, root, comm, stream))
FORWARD(Bcast, (void* data, TYPED, int root, QUEUED), (data, count, type, root, comm, stream))
FORWARD(Send, (const void* from, TYPED, int peer, QUEUED), (from, count, type, peer, comm, stream))
FORWARD(Recv, (void* to, TYPED, int peer, QUEUED), (to, count, type, peer, comm, stream))
// clang-format on

mcclResult_t mcclGetVersion(int* version) {
  *version = MCCL_MAJOR * 10000 + MCCL_MINOR * 100 + MCCL_PATCH;
  return mcclSuccess;
}

const char* mcclGetErrorString(mcclResult_t result) {
  static const auto function = twin(mcclGetErrorString, "ncclGetErrorString");
  return function ? function(result) : "the emulator needs libnccl.so.2, which this torch did not come with";
}
