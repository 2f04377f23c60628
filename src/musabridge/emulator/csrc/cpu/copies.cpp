// Copies and fills, with CUDA's rules for when the host waits.
#include <cstring>
#include <map>
#include <vector>

#include "allocations.h"

namespace musa::emulator {
namespace {

struct Side {
  musaMemoryType type;
  // Null if the range leaves its allocation.
  char* bytes;

  Side(const void* pointer, size_t count) {
    const auto found = find_allocation(pointer);
    type = found ? found->type : musaMemoryTypeUnregistered;
    bytes = found ? found->translate(pointer, count) : static_cast<char*>(const_cast<void*>(pointer));
  }
  bool on_device() const { return type == musaMemoryTypeDevice; }
  bool pageable() const { return type == musaMemoryTypeUnregistered; }
  // Pinned memory is mapped, so it also counts as the device's.
  bool can_be(bool device) const { return device ? !pageable() : !on_device(); }
};

struct LateCopies {
  std::mutex mutex;
  std::map<int, std::vector<Work>> by_device;
}& late_copies = *new LateCopies;

}  // namespace

void land_peer_copies(int device) {
  std::lock_guard lock(late_copies.mutex);
  for (const Work& copy : late_copies.by_device[device]) copy();
  late_copies.by_device.erase(device);
}

}  // namespace musa::emulator

using namespace musa::emulator;

musaError_t musaMemcpyAsync(void* to_pointer, const void* from_pointer, size_t count, musaMemcpyKind kind,
                            musaStream_t stream) {
  RETURN_IF_FAILED(enter());
  if (count == 0) return musaSuccess;
  const Side to(to_pointer, count), from(from_pointer, count);
  const int direction = 2 * from.on_device() + to.on_device();  // As musaMemcpyKind numbers them.
  const bool is_right_kind = kind == musaMemcpyDefault || (from.can_be(kind & 2) && to.can_be(kind & 1));
  if (!to.bytes || !from.bytes || !is_right_kind) return remember(musaErrorInvalidValue);
  const Activity activity = {Activity::kCopy, nullptr, count, static_cast<musaMemcpyKind>(direction)};
  if (from.pageable() && to.on_device()) {
    // Staged, so that the caller may reuse its memory at once. An idle stream needs no stage.
    if (musaStreamQuery(stream) != musaSuccess) {
      const auto stage = std::make_shared<std::vector<char>>(from.bytes, from.bytes + count);
      return launch(stream, [=] { std::memcpy(to.bytes, stage->data(), count); }, activity);
    }
  }
  const Work copy = [=] { std::memmove(to.bytes, from.bytes, count); };
  if (to.on_device() && from.on_device()) return launch(stream, copy, activity);
  if (!to.pageable() && !from.pageable()) return launch_on_host_memory(stream, copy, activity);
  RETURN_IF_FAILED(musaStreamSynchronize(stream));  // The long wait comes first, while Ctrl-C can end it.
  RETURN_IF_FAILED(launch_on_host_memory(stream, copy, activity));
  return musaStreamSynchronize(stream);
}

musaError_t musaMemcpyPeerAsync(void* to, int, const void* from, int, size_t count, musaStream_t stream) {
  if (!fault_injected("late_peer_copy"))
    return musaMemcpyAsync(to, from, count, musaMemcpyDeviceToDevice, stream);
  std::lock_guard lock(late_copies.mutex);
  late_copies.by_device[current_device()].push_back(
      [=] { std::memcpy(Side(to, count).bytes, Side(from, count).bytes, count); });
  return musaSuccess;
}

musaError_t musaMemsetAsync(void* pointer, int byte, size_t count, musaStream_t stream) {
  RETURN_IF_FAILED(enter());
  if (count == 0) return musaSuccess;
  const Side to(pointer, count);
  if (!to.bytes || to.pageable()) return remember(musaErrorInvalidValue);
  return launch(stream, [=] { std::memset(to.bytes, byte, count); }, {Activity::kFill, nullptr, count});
}
