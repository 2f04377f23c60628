// Work that is captured once and replayed.
#pragma once

#include <ATen/core/Tensor.h>

#include <list>

#include "allocator.h"

namespace musabridge {

class Graph {
 public:
  using Refill = std::function<void(const at::Tensor&)>;

  Graph() = default;
  Graph(const Graph&) = delete;
  ~Graph() { reset(); }

  // The graph that the current stream is being captured into, or null.
  static Graph* capturing();

  void capture_begin(PoolId pool, musaStreamCaptureMode mode);
  void capture_end();
  // These two are for an owner that makes the executable itself, from `handle()`.
  void finish_capture();
  void replay_through(musaGraphExec_t executable);
  // The executable. It is valid until another graph is instantiated, which may take its place.
  musaGraphExec_t instantiate();
  void replay();
  void reset() noexcept;
  PoolId pool() const;
  musaGraph_t handle() const;
  void debug_dump(const std::string& path) const;

  // A tensor of the graph's own, which `refill` writes before each replay. Random numbers need it: the
  // libraries take their seeds from the host, so a captured draw would repeat.
  at::Tensor refilled(at::IntArrayRef sizes, at::ScalarType type, Refill refill);
  // Keeps host memory that the graph copies to or from.
  void hold(c10::Storage host_memory) { held_.push_back(std::move(host_memory)); }
  // Calls `follow` after each launch of the graph. An owner has one such function.
  void follow_replays(const void* owner, std::function<void()> follow) {
    followers_[owner] = std::move(follow);
  }

 private:
  musaError_t stop_capturing();
  void prepare_replay();
  void make_executable();
  void drop_executable();

  std::optional<c10::Stream> capture_stream_;
  unsigned long long capture_id_ = 0;
  c10::DeviceIndex device_ = -1;
  // The second has the refilled tensors. They are written before the graph runs, so they may share no memory
  // with its temporaries.
  PoolId pool_ = {}, refill_pool_ = {};
  std::vector<std::pair<at::Tensor, Refill>> refills_;
  std::vector<c10::Storage> held_;
  std::map<const void*, std::function<void()>> followers_;
  musaGraph_t graph_ = nullptr;
  musaGraphExec_t executable_ = nullptr;
  std::list<Graph*>::iterator place_by_use_;
};

// Throws if the current stream is being captured. `what` cannot be, `why` says why and `remedy` what to do.
void refuse_capture(const std::string& what, const char* why, const char* remedy);
// Lets torch.accelerator make graphs, where torch has that.
void register_graphs();

}  // namespace musabridge
