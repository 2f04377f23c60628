// The allocator's private pools: which allocations go to them, and for how long they are kept.
#include <thread>

#include "allocator.h"

namespace musabridge {

PoolId new_pool_id() {
  static std::atomic<c10::CaptureId_t> made = 0;
  return {0, ++made};
}

PoolFilter this_thread_only() {
  return [thread = std::this_thread::get_id()](musaStream_t) { return std::this_thread::get_id() == thread; };
}

PoolId Allocator::pool_for(const Device& device, musaStream_t stream) {
  const auto found = std::find_if(device.routes.rbegin(), device.routes.rend(),
                                  [&](const Route& route) { return route.filter(stream); });
  return found == device.routes.rend() ? kDefaultPool : found->pool;
}

void Allocator::retain_pool(c10::DeviceIndex device, PoolId pool) {
  TORCH_CHECK_VALUE(pool != kDefaultPool, "(0, 0) is not a private pool.");
  std::lock_guard lock(mutex_);
  ++devices_[checked_device(device)].pool_users[pool];
}

void Allocator::release_pool(c10::DeviceIndex device, PoolId pool) {
  if (is_in_bad_fork()) return;
  std::lock_guard lock(mutex_);
  auto& users = devices_[checked_device(device)].pool_users;
  if (--users[pool] <= 0) users.erase(pool);
}

int Allocator::pool_users(c10::DeviceIndex device, PoolId pool) {
  std::lock_guard lock(mutex_);
  const auto& users = devices_[checked_device(device)].pool_users;
  return users.contains(pool) ? users.at(pool) : 0;
}

void Allocator::begin_pool(c10::DeviceIndex device, PoolId pool, PoolFilter filter, const void* owner) {
  retain_pool(device, pool);
  std::lock_guard lock(mutex_);
  devices_[checked_device(device)].routes.push_back({pool, std::move(filter), owner});
}

void Allocator::end_pool(c10::DeviceIndex device, PoolId pool, const void* owner) {
  std::lock_guard lock(mutex_);
  auto& routes = devices_[checked_device(device)].routes;
  // SGLang suspends a graph's own route by naming only its pool.
  const auto found = std::find_if(routes.rbegin(), routes.rend(), [&](const Route& route) {
    return route.pool == pool && (!owner || route.owner == owner || !route.owner);
  });
  TORCH_CHECK(owner || found != routes.rend(), "Allocations are not going to this pool.");
  if (found != routes.rend()) routes.erase(std::next(found).base());
}

void Allocator::set_source(PoolId pool, SegmentSource source) {
  std::lock_guard lock(mutex_);
  for (const Device& device : devices_) {
    for (const Block* segment : device.segments) {
      TORCH_CHECK(segment->pool != pool, "The allocator cannot be changed once it has allocated.\n",
                  "  Remedy: change it before the first tensor is put on a GPU.");
    }
  }
  sources_[pool] = source;
}

}  // namespace musabridge
