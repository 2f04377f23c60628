#include "graph.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#if __has_include(<ATen/core/GraphImplInterface.h>)
#include <ATen/core/GraphImplInterface.h>
#define MUSABRIDGE_GENERIC_GRAPHS
#endif

#include "../dispatch/dispatch.h"

namespace musabridge {
namespace {

// The driver faults at about 2048 live executables. Graphs do not count, and an executable is quickly made
// again. The margin is for other libraries' graphs.
constexpr size_t kMaxExecutables = 1900, kDroppedAtOnce = 64;

struct Graphs {
  std::mutex mutex;
  std::map<unsigned long long, Graph*> by_capture;
  // The graphs that have an executable, the least recently replayed first.
  std::list<Graph*> by_use;
}& graphs = *new Graphs;

std::atomic<int> captures_underway = 0;

// Zero unless the stream is being captured.
unsigned long long capture_id(musaStream_t stream) {
  musaStreamCaptureStatus status;
  unsigned long long id = 0;
  if (!stream) return 0;
  MUSABRIDGE_CHECK(musaStreamGetCaptureInfo_v2(stream, &status, &id, nullptr, nullptr, nullptr));
  return status == musaStreamCaptureStatusNone ? 0 : id;
}

// torch_musa allocates during a capture without this, and calls it unsupported.
bool exchange_capture_mode(musaStreamCaptureMode& mode) {
  const musaError_t error = call_if_present("musaThreadExchangeStreamCaptureMode", &mode);
  if (error && musaPeekAtLastError() == error) (void)musaGetLastError();
  return !error;
}

}  // namespace

bool any_capture_underway() { return captures_underway > 0; }

bool is_capturing(c10::Stream stream) {
  musaStreamCaptureStatus status = musaStreamCaptureStatusNone;
  if (handle_of(stream)) MUSABRIDGE_CHECK(musaStreamIsCapturing(handle_of(stream), &status));
  return status != musaStreamCaptureStatusNone;
}

OutsideCapture::OutsideCapture() { active_ = any_capture_underway() && exchange_capture_mode(mode_); }

OutsideCapture::~OutsideCapture() {
  if (active_) exchange_capture_mode(mode_);
}

void refuse_capture(const std::string& what, const char* why, const char* remedy) {
  if (!any_capture_underway() || !is_capturing(current_stream())) return;
  throw c10::AcceleratorError(
      {__func__, __FILE__, uint32_t{__LINE__}}, musaErrorStreamCaptureUnsupported,
      c10::str(what, " cannot be captured in a graph: ", why, ".\n  Remedy: ", remedy, "."));
}

Graph* Graph::capturing() {
  if (!any_capture_underway()) return nullptr;
  const unsigned long long id = capture_id(handle_of(current_stream()));
  std::lock_guard lock(graphs.mutex);
  const auto found = graphs.by_capture.find(id);
  return found == graphs.by_capture.end() ? nullptr : found->second;
}

void Graph::capture_begin(PoolId pool, musaStreamCaptureMode mode) {
  TORCH_CHECK(!graph_ && !capture_stream_,
              "This graph already holds a capture.\n  Remedy: call reset(), or make a new graph.");
  const c10::Stream stream = current_stream();
  TORCH_CHECK(handle_of(stream), "Graphs must be captured on a non-default stream.\n",
              "  Remedy: capture inside `with torch.cuda.graph(...)` or `with torch.cuda.stream(...)`.");
  MUSABRIDGE_CHECK(musaStreamBeginCapture(handle_of(stream), mode));
  ++captures_underway;
  capture_stream_ = stream;
  capture_id_ = capture_id(handle_of(stream));
  device_ = stream.device_index();
  pool_ = pool == kDefaultPool ? new_pool_id() : pool;
  allocator().begin_pool(
      device_, pool_, [id = capture_id_](musaStream_t other) { return capture_id(other) == id; }, this);
  std::lock_guard lock(graphs.mutex);
  graphs.by_capture[capture_id_] = this;
}

musaError_t Graph::stop_capturing() {
  const musaError_t error =
      musaStreamEndCapture(handle_of(*std::exchange(capture_stream_, std::nullopt)), &graph_);
  allocator().end_pool(device_, pool_, this);
  --captures_underway;
  std::lock_guard lock(graphs.mutex);
  graphs.by_capture.erase(capture_id_);
  return error;
}

void Graph::capture_end() {
  finish_capture();
  instantiate();
}

void Graph::finish_capture() {
  TORCH_CHECK(capture_stream_, "capture_end() was called without capture_begin().");
  TORCH_CHECK(current_stream() == *capture_stream_, "Capture must end on the same stream it began on.");
  if (const musaError_t error = stop_capturing()) {
    reset();
    MUSABRIDGE_CHECK(error);
  }
  size_t nodes = 0;
  MUSABRIDGE_CHECK(musaGraphGetNodes(graph_, nullptr, &nodes));
  if (nodes == 0) TORCH_WARN("The graph is empty. Its work may have gone to another device or stream.");
}

musaGraphExec_t Graph::instantiate() {
  std::lock_guard lock(graphs.mutex);
  make_executable();
  return executable_;
}

void Graph::make_executable() {
  const musaGraph_t graph = handle();
  if (executable_) return graphs.by_use.splice(graphs.by_use.end(), graphs.by_use, place_by_use_);
  const OutsideCapture outside;
  if (graphs.by_use.size() >= kMaxExecutables) {
    // An executable that is still running would count against the driver's limit.
    std::set<c10::DeviceIndex> idle;
    for (size_t dropped = 0; dropped < kDroppedAtOnce; ++dropped) {
      Graph& oldest = *graphs.by_use.front();
      if (idle.insert(oldest.device_).second)
        c10::impl::getDeviceGuardImpl(kMusa)->synchronizeDevice(oldest.device_);
      oldest.drop_executable();
    }
  }
  const OnDevice selected(device_);
  MUSABRIDGE_CHECK(musaGraphInstantiate(&executable_, graph, nullptr, nullptr, 0));
  place_by_use_ = graphs.by_use.insert(graphs.by_use.end(), this);
}

void Graph::drop_executable() {
  (void)musaGraphExecDestroy(std::exchange(executable_, nullptr));
  graphs.by_use.erase(place_by_use_);
}

void Graph::prepare_replay() {
  refuse_capture("A replay", "graphs do not nest", "run the graph's operators instead");
  try {
    for (const auto& [tensor, refill] : refills_) refill(tensor);
  } catch (const VendorFailure& failure) {
    report(failure, "replay", {});
  }
}

void Graph::replay_through(musaGraphExec_t executable) {
  handle();
  const OnDevice selected(device_);
  prepare_replay();
  MUSABRIDGE_CHECK(musaGraphLaunch(executable, handle_of(current_stream())));
  for (const auto& [owner, follow] : followers_) follow();
}

void Graph::replay() {
  handle();
  const OnDevice selected(device_);
  prepare_replay();
  std::lock_guard lock(graphs.mutex);
  make_executable();
  MUSABRIDGE_CHECK(musaGraphLaunch(executable_, handle_of(current_stream())));
  for (const auto& [owner, follow] : followers_) follow();
}

void Graph::reset() noexcept {
  if (is_in_bad_fork()) return;
  if (capture_stream_ && stop_capturing()) (void)musaGetLastError();
  const OutsideCapture outside;  // The garbage collector may call this during another graph's capture.
  {
    std::lock_guard lock(graphs.mutex);
    if (executable_) drop_executable();
  }
  if (graph_) (void)musaGraphDestroy(std::exchange(graph_, nullptr));
  refills_.clear();
  held_.clear();
  followers_.clear();
  for (PoolId* pool : {&pool_, &refill_pool_}) {
    if (*pool != kDefaultPool) allocator().release_pool(device_, std::exchange(*pool, kDefaultPool));
  }
}

musaGraph_t Graph::handle() const {
  TORCH_CHECK(graph_, "This graph holds no successful capture.\n  Remedy: capture into it first.");
  return graph_;
}

PoolId Graph::pool() const {
  handle();
  return pool_;
}

void Graph::debug_dump(const std::string& path) const {
  MUSABRIDGE_CHECK(call_if_present("musaGraphDebugDotPrint", handle(), path.c_str(), 1u /* verbose */));
}

at::Tensor Graph::refilled(at::IntArrayRef sizes, at::ScalarType type, Refill refill) {
  if (refill_pool_ == kDefaultPool) allocator().retain_pool(device_, refill_pool_ = new_pool_id());
  allocator().begin_pool(device_, refill_pool_, this_thread_only());
  const auto end = c10::make_scope_exit([&] {
    allocator().end_pool(device_, refill_pool_);
    allocator().release_pool(device_, refill_pool_);
  });
  return refills_.emplace_back(at::empty(sizes, at::device(kMusa).dtype(type)), std::move(refill)).first;
}

#ifdef MUSABRIDGE_GENERIC_GRAPHS
namespace {

struct GenericGraph final : at::GraphImplInterface {
  void capture_begin(PoolId pool, at::GraphCaptureMode mode) override {
    using enum at::GraphCaptureMode;
    graph.capture_begin(pool, mode == Relaxed       ? musaStreamCaptureModeRelaxed
                              : mode == ThreadLocal ? musaStreamCaptureModeThreadLocal
                                                    : musaStreamCaptureModeGlobal);
  }
  void capture_end() override { graph.capture_end(); }
  void instantiate() override { graph.instantiate(); }
  void replay() override { graph.replay(); }
  void reset() override { graph.reset(); }
  PoolId pool() const override { return graph.pool(); }
  void enable_debug_mode() override {}  // The graph is always kept.
  void debug_dump(const std::string& path) override { graph.debug_dump(path); }

  Graph graph;
};

}  // namespace

void register_graphs() {
  at::GraphImplRegistry()->Register(c10::DeviceTypeName(kMusa, false),
                                    [](at::GraphImplArgs) { return std::make_unique<GenericGraph>(); });
}
#else
void register_graphs() {}
#endif

}  // namespace musabridge
