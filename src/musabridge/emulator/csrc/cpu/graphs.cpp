// Graphs and their executables. Both are the captured work, which a launch runs in order.
#include <fstream>

#include "capture.h"

namespace musa::emulator {
namespace {

using Nodes = std::shared_ptr<const std::vector<Work>>;

template <class Handle>
class GraphTable {
 public:
  Handle add(Nodes nodes) {
    std::lock_guard lock(mutex_);
    return by_handle_.emplace(reinterpret_cast<Handle>(++added_), std::move(nodes)).first->first;
  }

  musaError_t find(Handle handle, Nodes& nodes) {
    RETURN_IF_FAILED(enter());
    std::lock_guard lock(mutex_);
    const auto found = by_handle_.find(handle);
    if (found == by_handle_.end()) return musaErrorInvalidValue;
    nodes = found->second;
    return musaSuccess;
  }

  musaError_t remove(Handle handle) {
    RETURN_IF_FAILED(enter());
    std::lock_guard lock(mutex_);
    return remember(by_handle_.erase(handle) ? musaSuccess : musaErrorInvalidValue);
  }

 private:
  std::mutex mutex_;
  std::map<Handle, Nodes> by_handle_;
  uintptr_t added_ = 0;
};

auto& graphs = *new GraphTable<musaGraph_t>;
auto& executables = *new GraphTable<musaGraphExec_t>;

}  // namespace
}  // namespace musa::emulator

using namespace musa::emulator;

musaError_t musaStreamEndCapture(musaStream_t stream, musaGraph_t* graph) {
  RETURN_IF_FAILED(enter());
  *graph = nullptr;
  const auto nodes = std::make_shared<std::vector<Work>>();
  RETURN_IF_FAILED(end_capture(stream, *nodes));
  *graph = graphs.add(nodes);
  return musaSuccess;
}

musaError_t musaGraphGetNodes(musaGraph_t graph, musaGraphNode_t* handles, size_t* count) {
  Nodes nodes;
  RETURN_IF_FAILED(graphs.find(graph, nodes));
  *count = handles ? std::min(*count, nodes->size()) : nodes->size();
  for (size_t i = 0; handles && i < *count; ++i)
    handles[i] = reinterpret_cast<musaGraphNode_t>(const_cast<Work*>(&(*nodes)[i]));
  return musaSuccess;
}

musaError_t musaGraphDebugDotPrint(musaGraph_t graph, const char* path, unsigned int) {
  Nodes nodes;
  RETURN_IF_FAILED(graphs.find(graph, nodes));
  std::ofstream file(path);
  file << "digraph {\n";
  for (size_t i = 0; i < nodes->size(); ++i) file << (i ? " -> launch" : "launch") << i;
  file << "\n}\n";
  return remember(file.flush() ? musaSuccess : musaErrorInvalidValue);
}

musaError_t musaGraphDestroy(musaGraph_t graph) { return graphs.remove(graph); }

musaError_t musaGraphInstantiateWithFlags(musaGraphExec_t* executable, musaGraph_t graph,
                                          unsigned long long) {
  Nodes nodes;
  RETURN_IF_FAILED(graphs.find(graph, nodes));
  RETURN_IF_FAILED(count_executables(1));
  *executable = executables.add(nodes);
  return musaSuccess;
}

musaError_t musaGraphLaunch(musaGraphExec_t executable, musaStream_t stream) {
  Nodes nodes;
  RETURN_IF_FAILED(executables.find(executable, nodes));
  RETURN_IF_FAILED(refuse_if_capturing(stream));
  return launch(stream,
                [nodes] {
                  for (const Work& work : *nodes) work();
                },
                {Activity::kGraph});
}

musaError_t musaGraphExecDestroy(musaGraphExec_t executable) {
  RETURN_IF_FAILED(executables.remove(executable));
  return count_executables(-1);
}
