// Capture and graphs, forwarded to CUDA's.
#include <map>
#include <mutex>

#include "forwarding.h"

namespace musa::emulator {
namespace {

struct Resources {
  std::mutex mutex;
  std::map<unsigned long long, std::shared_ptr<void>> by_capture;
  // A graph or an executable.
  std::map<void*, std::shared_ptr<void>> by_owner;
}& resources = *new Resources;

void disown(void* owner) {
  std::lock_guard lock(resources.mutex);
  resources.by_owner.erase(owner);
}

}  // namespace

void* capture_resource(musaStream_t stream,
                       const std::function<std::shared_ptr<void>(unsigned long long)>& make) {
  musaStreamCaptureStatus status;
  unsigned long long id;
  if (!stream || musaStreamGetCaptureInfo(stream, &status, &id) || status != musaStreamCaptureStatusActive)
    return nullptr;
  std::lock_guard lock(resources.mutex);
  std::shared_ptr<void>& resource = resources.by_capture[id];
  if (!resource) resource = make(id);
  return resource.get();
}

}  // namespace musa::emulator

using namespace musa::emulator;

// clang-format off
FORWARD(StreamBeginCapture, (musaStream_t stream, musaStreamCaptureMode mode), (stream, static_cast<cudaStreamCaptureMode>(mode)))
FORWARD(StreamGetCaptureInfo, (musaStream_t stream, musaStreamCaptureStatus* status, unsigned long long* id),
        (stream, reinterpret_cast<cudaStreamCaptureStatus*>(status), id))
FORWARD(ThreadExchangeStreamCaptureMode, (musaStreamCaptureMode* mode), (reinterpret_cast<cudaStreamCaptureMode*>(mode)))
FORWARD(GraphGetNodes, (musaGraph_t graph, musaGraphNode_t* nodes, size_t* count), (graph, nodes, count))
FORWARD(GraphDebugDotPrint, (musaGraph_t graph, const char* path, unsigned int flags), (graph, path, flags))
FORWARD_LAUNCH(GraphLaunch, (musaGraphExec_t executable, musaStream_t stream), (executable, stream))
// clang-format on

musaError_t musaStreamEndCapture(musaStream_t stream, musaGraph_t* graph) {
  musaStreamCaptureStatus status;
  unsigned long long id = 0;
  RETURN_IF_FAILED(musaStreamGetCaptureInfo(stream, &status, &id));
  const musaError_t error = translate(cudaStreamEndCapture(stream, graph));
  std::lock_guard lock(resources.mutex);
  const auto resource = resources.by_capture.extract(id);
  if (resource && !error) resources.by_owner[*graph] = resource.mapped();
  return error;
}

musaError_t musaGraphInstantiateWithFlags(musaGraphExec_t* executable, musaGraph_t graph,
                                          unsigned long long flags) {
  RETURN_IF_FAILED(enter());
  RETURN_IF_FAILED(translate(cudaGraphInstantiateWithFlags(executable, graph, flags)));
  std::lock_guard lock(resources.mutex);
  if (resources.by_owner.contains(graph)) resources.by_owner[*executable] = resources.by_owner[graph];
  return count_executables(1);
}

musaError_t musaGraphDestroy(musaGraph_t graph) {
  RETURN_IF_FAILED(enter());
  disown(graph);
  return translate(cudaGraphDestroy(graph));
}

musaError_t musaGraphExecDestroy(musaGraphExec_t executable) {
  RETURN_IF_FAILED(enter());
  disown(executable);
  RETURN_IF_FAILED(translate(cudaGraphExecDestroy(executable)));
  return count_executables(-1);
}
