// MCCL on the CPU. A call becomes messages, which its stream's thread moves when it gets there.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "emulator.h"
#include "reductions.h"
#include "sockets.h"

namespace musa::emulator {
namespace {

// Queued work and graphs share it with the program's handle.
struct Ranks {
  Ranks(const mcclUniqueId& id, int rank, int size, int device)
      : mesh(id, rank, size), rank(rank), size(size), device(device) {}

  Mesh mesh;
  const int rank, size, device;
  std::atomic<bool> is_aborted = false;
  std::atomic<mcclResult_t> error = mcclSuccess;
  // After the last call that was queued, on whichever stream.
  musaEvent_t last = nullptr;
};

// One call. `plan` runs at each replay of a graph, and is given scratch memory that lasts until `finish`.
struct Call {
  size_t scratch_size;
  std::function<void(char* scratch, std::vector<Message>&)> plan;
  std::function<void(const char* scratch)> finish = nullptr;
};

struct Queued {
  std::shared_ptr<Ranks> ranks;
  musaStream_t stream;
  std::vector<Call> calls;
};

thread_local int group_depth = 0;
thread_local std::vector<Queued> grouped;
thread_local std::vector<std::future<mcclResult_t>> connecting;

// Handles are looked up, never followed, so that a stale one is an error.
struct Handles {
  std::mutex mutex;
  std::map<mcclComm_t, std::shared_ptr<Ranks>> all;
}& handles = *new Handles;

struct Misuse : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class Action>
mcclResult_t reporting(Action action) try {
  action();
  return mcclSuccess;
} catch (const std::exception& error) {
  std::fprintf(stderr, "MCCL WARN %s\n", error.what());
  return dynamic_cast<const Misuse*>(&error) ? mcclInvalidUsage : mcclSystemError;
}

void expect(bool holds, const char* otherwise) {
  if (!holds) throw Misuse(otherwise);
}

void check(musaError_t error) {
  if (error) throw std::runtime_error(musaGetErrorString(error));
}

std::shared_ptr<Ranks> find(mcclComm_t comm, bool forget = false) {
  std::lock_guard lock(handles.mutex);
  const auto found = handles.all.find(comm);
  expect(found != handles.all.end(), "the communicator is not valid");
  return forget ? handles.all.extract(found).mapped() : found->second;
}

class OnDevice {
 public:
  explicit OnDevice(int device) { check(musaGetDevice(&previous_)), check(musaSetDevice(device)); }
  ~OnDevice() { musaSetDevice(previous_); }

 private:
  int previous_;
};

void run(Ranks& ranks, const std::vector<Call>& calls) {
  std::vector<std::vector<char>> scratches;
  std::vector<Message> messages;
  for (const Call& call : calls) call.plan(scratches.emplace_back(call.scratch_size).data(), messages);
  if (!ranks.error) ranks.error = reporting([&] { ranks.mesh.exchange(messages, ranks.is_aborted); });
  // As NCCL's kernels do, a failed call holds up its stream until it is aborted.
  while (ranks.error && !ranks.is_aborted) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  for (size_t at = 0; at < calls.size() && !ranks.is_aborted; ++at) {
    if (calls[at].finish) calls[at].finish(scratches[at].data());
  }
}

void submit(Queued queued) {
  Ranks& ranks = *queued.ranks;
  const OnDevice on_device(ranks.device);
  musaStreamCaptureStatus is_captured;
  check(musaStreamIsCapturing(queued.stream, &is_captured));
  if (!ranks.last) check(musaEventCreateWithFlags(&ranks.last, musaEventDisableTiming));
  if (!is_captured) check(musaStreamWaitEvent(queued.stream, ranks.last));
  check(launch(queued.stream, [queued] { run(*queued.ranks, queued.calls); }));
  if (!is_captured) check(musaEventRecord(ranks.last, queued.stream));
}

// Checks a call's arguments, and queues it.
class Request {
 public:
  Request(mcclComm_t comm, musaStream_t stream, size_t count, mcclDataType_t type)
      : ranks_(find(comm)),
        stream_(stream),
        rank(ranks_->rank),
        size(ranks_->size),
        bytes(count * size_of(type)) {
    expect(size_of(type), "the data type is not known");
  }

  // The bytes behind a pointer to so many ranks' parts.
  char* memory(const void* pointer, int parts = 1) const {
    const OnDevice on_device(ranks_->device);
    char* found = static_cast<char*>(device_address(pointer, parts * bytes));
    expect(found || !bytes, "a buffer is not memory of the communicator's device");
    return found;
  }

  void check_rank(int other) const { expect(other >= 0 && other < size, "a root or peer is out of range"); }

  void queue(Call call) const {
    if (!group_depth) return submit({ranks_, stream_, {std::move(call)}});
    const auto same = [&](const Queued& each) { return each.ranks == ranks_ && each.stream == stream_; };
    if (std::ranges::none_of(grouped, same)) grouped.push_back({ranks_, stream_, {}});
    std::ranges::find_if(grouped, same)->calls.push_back(std::move(call));
  }

 private:
  std::shared_ptr<Ranks> ranks_;
  musaStream_t stream_;

 public:
  const int rank, size;
  const size_t bytes;
};

constexpr int kEveryRank = -1;
enum class Kind { kAllReduce, kReduce, kReduceScatter, kAllGather, kBroadcast };

// Every collective is this: each rank from `source` sends a part to each at `target`, which reduces the parts
// or lays them end to end. They land in scratch memory first, since a call may be in place.
mcclResult_t collective(Kind kind, const void* from, void* to, size_t count, mcclDataType_t type,
                        mcclRedOp_t op, int root, mcclComm_t comm, musaStream_t stream) {
  return reporting([&] {
    const Request request(comm, stream, count, type);
    request.check_rank(root);
    expect(op >= mcclSum && op <= mcclAvg, "the operation is not known");
    const int source = kind == Kind::kBroadcast ? root : kEveryRank,
              target = kind == Kind::kReduce ? root : kEveryRank;
    const auto is = [](int chosen, int rank) { return chosen == kEveryRank || chosen == rank; };
    const int size = request.size, parts = source == kEveryRank ? size : 1;
    const bool sends = is(source, request.rank), receives = is(target, request.rank);
    const bool scatters = kind == Kind::kReduceScatter, reduces = kind < Kind::kAllGather;
    const size_t bytes = request.bytes;
    char* input = sends ? request.memory(from, scatters ? size : 1) : nullptr;
    char* output = receives ? request.memory(to, reduces ? 1 : parts) : nullptr;
    const uint64_t label = uint64_t(kind) << 16 | type << 8 | op;

    const auto plan = [=](char* scratch, std::vector<Message>& messages) {
      for (int peer = 0; peer < size; ++peer) {
        if (sends && is(target, peer))
          messages.push_back({kCollective, peer, true, input + (scatters ? peer * bytes : 0), bytes, label});
        if (receives && is(source, peer))
          messages.push_back({kCollective, peer, false, scratch + peer % parts * bytes, bytes, label});
      }
    };
    const auto finish = [=](const char* scratch) {
      if (!receives || !bytes) return;
      reduces ? reduce(scratch, size, count, type, op, output)
              : void(std::memcpy(output, scratch, parts * bytes));
    };
    request.queue({receives ? parts * bytes : 0, plan, finish});
  });
}

mcclResult_t transfer(bool is_sent, const void* data, size_t count, mcclDataType_t type, int peer,
                      mcclComm_t comm, musaStream_t stream) {
  return reporting([&] {
    const Request request(comm, stream, count, type);
    request.check_rank(peer);
    const Message message = {kPointToPoint, peer, is_sent, request.memory(data), request.bytes};
    request.queue({0, [message](char*, std::vector<Message>& messages) { messages.push_back(message); }});
  });
}

}  // namespace
}  // namespace musa::emulator

using namespace musa::emulator;

mcclResult_t mcclGetVersion(int* version) {
  *version = MCCL_MAJOR * 10000 + MCCL_MINOR * 100 + MCCL_PATCH;
  return mcclSuccess;
}

const char* mcclGetErrorString(mcclResult_t result) {
  return result == mcclSuccess        ? "no error"
         : result == mcclInvalidUsage ? "invalid usage"
                                      : "unhandled system error";
}

mcclResult_t mcclGetUniqueId(mcclUniqueId* id) {
  return reporting([&] { *id = Mesh::open_meeting(); });
}

mcclResult_t mcclCommInitRank(mcclComm_t* comm, int size, mcclUniqueId id, int rank) {
  int device;
  if (const mcclResult_t error = reporting([&] { check(musaGetDevice(&device)); })) return error;
  const auto connect = [=] {
    return reporting([&] {
      expect(rank >= 0 && rank < size, "the rank is out of range");
      const auto ranks = std::make_shared<Ranks>(id, rank, size, device);
      std::lock_guard lock(handles.mutex);
      handles.all[*comm = reinterpret_cast<mcclComm_t>(ranks.get())] = ranks;
    });
  };
  if (!group_depth) return connect();
  connecting.push_back(std::async(std::launch::async, connect));  // One thread may play several ranks.
  return mcclSuccess;
}

mcclResult_t mcclCommCount(mcclComm_t comm, int* size) {
  return reporting([&] { *size = find(comm)->size; });
}

mcclResult_t mcclCommUserRank(mcclComm_t comm, int* rank) {
  return reporting([&] { *rank = find(comm)->rank; });
}

mcclResult_t mcclCommGetAsyncError(mcclComm_t comm, mcclResult_t* error) {
  return reporting([&] { *error = find(comm)->error; });
}

mcclResult_t mcclCommAbort(mcclComm_t comm) {
  return reporting([&] { find(comm, true)->is_aborted = true; });
}

mcclResult_t mcclCommDestroy(mcclComm_t comm) {
  return reporting([&] {
    if (const musaEvent_t last = find(comm)->last)
      check(musaEventSynchronize(last)), check(musaEventDestroy(last));
    find(comm, true)->last = nullptr;
  });
}

mcclResult_t mcclGroupStart() { return ++group_depth, mcclSuccess; }

mcclResult_t mcclGroupEnd() {
  if (!group_depth) return mcclInvalidUsage;
  if (--group_depth) return mcclSuccess;
  mcclResult_t worst = reporting([] { std::ranges::for_each(std::exchange(grouped, {}), submit); });
  for (auto& each : std::exchange(connecting, {})) worst = std::max(worst, each.get());
  return worst;
}

mcclResult_t mcclAllReduce(const void* from, void* to, size_t count, mcclDataType_t type, mcclRedOp_t op,
                           mcclComm_t comm, musaStream_t stream) {
  return collective(Kind::kAllReduce, from, to, count, type, op, 0, comm, stream);
}

mcclResult_t mcclReduce(const void* from, void* to, size_t count, mcclDataType_t type, mcclRedOp_t op,
                        int root, mcclComm_t comm, musaStream_t stream) {
  return collective(Kind::kReduce, from, to, count, type, op, root, comm, stream);
}

mcclResult_t mcclReduceScatter(const void* from, void* to, size_t count, mcclDataType_t type, mcclRedOp_t op,
                               mcclComm_t comm, musaStream_t stream) {
  return collective(Kind::kReduceScatter, from, to, count, type, op, 0, comm, stream);
}

mcclResult_t mcclAllGather(const void* from, void* to, size_t count, mcclDataType_t type, mcclComm_t comm,
                           musaStream_t stream) {
  return collective(Kind::kAllGather, from, to, count, type, mcclSum, 0, comm, stream);
}

mcclResult_t mcclBroadcast(const void* from, void* to, size_t count, mcclDataType_t type, int root,
                           mcclComm_t comm, musaStream_t stream) {
  return collective(Kind::kBroadcast, from, to, count, type, mcclSum, root, comm, stream);
}

mcclResult_t mcclBcast(void* data, size_t count, mcclDataType_t type, int root, mcclComm_t comm,
                       musaStream_t stream) {
  return mcclBroadcast(data, data, count, type, root, comm, stream);
}

mcclResult_t mcclSend(const void* from, size_t count, mcclDataType_t type, int peer, mcclComm_t comm,
                      musaStream_t stream) {
  return transfer(true, from, count, type, peer, comm, stream);
}

mcclResult_t mcclRecv(void* to, size_t count, mcclDataType_t type, int peer, mcclComm_t comm,
                      musaStream_t stream) {
  return transfer(false, to, count, type, peer, comm, stream);
}
