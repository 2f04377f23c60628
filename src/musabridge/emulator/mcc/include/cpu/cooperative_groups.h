// Cooperative groups: the grid, the block, its tiles, and the lanes that run together. torch_musa's mapping
// leaves their names as CUDA's, and `selftest libraries/groups` checks that the SDK has them.
#pragma once

#include <emulated/lanes.h>

#include <algorithm>

namespace cooperative_groups {

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return musa_emulated::thread_rank(); }
  static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned num_threads() { return size(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

struct grid_group {
  using Count = unsigned long long;
  static bool is_valid() { return true; }
  static void sync() { musa_emulated::grid_barrier(); }
  static Count block_rank() { return blockIdx.x + gridDim.x * (blockIdx.y + Count{gridDim.y} * blockIdx.z); }
  static Count num_blocks() { return Count{gridDim.x} * gridDim.y * gridDim.z; }
  static Count thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
  static Count size() { return num_blocks() * thread_block::size(); }
  static Count num_threads() { return size(); }
  static dim3 block_index() { return blockIdx; }
  static dim3 group_dim() { return gridDim; }
  static dim3 dim_blocks() { return gridDim; }
};

// Any set of a warp's lanes.
class coalesced_group {
 public:
  explicit coalesced_group(unsigned mask, unsigned meta_rank = 0, unsigned meta_size = 1)
      : mask_(mask), meta_rank_(meta_rank), meta_size_(meta_size) {}

  void sync() const { __syncwarp(mask_); }
  unsigned size() const { return __popc(mask_); }
  unsigned num_threads() const { return size(); }
  unsigned thread_rank() const { return __popc(mask_ & ((1u << musa_emulated::lane()) - 1)); }
  unsigned meta_group_rank() const { return meta_rank_; }
  unsigned meta_group_size() const { return meta_size_; }
  int any(int predicate) const { return __any_sync(mask_, predicate); }
  int all(int predicate) const { return __all_sync(mask_, predicate); }
  unsigned ballot(int predicate) const { return by_rank(__ballot_sync(mask_, predicate)); }

  template <class T>
  unsigned match_any(T value) const {
    return by_rank(__match_any_sync(mask_, value));
  }
  template <class T>
  unsigned match_all(T value, int& same) const {
    return by_rank(__match_all_sync(mask_, value, &same));
  }
  // The lanes of this group that have the same label.
  coalesced_group with_label(unsigned long long label) const {
    return coalesced_group(musa_emulated::match(mask_, label));
  }
  // The run of `count` ranks that this lane's is in.
  coalesced_group tile(unsigned count) const {
    unsigned lanes = 0;
    for (unsigned rest = mask_, rank = 0; rest; rest &= rest - 1, ++rank) {
      if (rank / count == thread_rank() / count) lanes |= rest & -rest;
    }
    return coalesced_group(lanes, thread_rank() / count, (size() + count - 1) / count);
  }
  template <class T>
  T shfl(T value, int source) const {
    return read(value, source % size());
  }
  template <class T>
  T shfl_up(T value, unsigned distance) const {
    return read(value, thread_rank() - distance);
  }
  template <class T>
  T shfl_down(T value, unsigned distance) const {
    return read(value, thread_rank() + distance);
  }
  template <class T>
  T shfl_xor(T value, unsigned flipped) const {
    return read(value, thread_rank() ^ flipped);
  }

 private:
  template <class T>
  T read(T value, unsigned rank) const {
    return musa_emulated::from_lane(mask_, value,
                                    rank < size() ? __fns(mask_, 0, rank + 1) : musa_emulated::lane());
  }

  unsigned by_rank(unsigned lanes) const {
    unsigned ranks = 0;
    for (unsigned rest = mask_, rank = 0; rest; rest &= rest - 1, ++rank)
      ranks |= unsigned{(lanes & rest & -rest) != 0} << rank;
    return ranks;
  }

  unsigned mask_, meta_rank_, meta_size_;
};

// Several warps of a block. They meet in memory, since the runtime knows only warps and blocks.
template <unsigned Size>
class WideTile {
 public:
  explicit WideTile(unsigned parent_rank, unsigned parent_size)
      : meta_rank_(parent_rank / Size), meta_size_(parent_size / Size) {}

  static unsigned thread_rank() { return musa_emulated::thread_rank() % Size; }
  unsigned meta_group_rank() const { return meta_rank_; }
  unsigned meta_group_size() const { return meta_size_; }

  static void sync() {
    static thread_local unsigned long long arrivals[1024 / Size];
    const volatile auto& arrived = ++arrivals[musa_emulated::thread_rank() / Size];
    const auto all = (arrived + Size - 1) / Size * Size;
    while (arrived < all) musa_emulated::meet(musa_emulated::Meeting::kSpin);
  }

  template <class T>
  static T shfl(T value, unsigned source) {
    static thread_local std::aligned_storage_t<sizeof(T), alignof(T)> values[1024];
    T* own = reinterpret_cast<T*>(values) + musa_emulated::thread_rank();
    *own = value, sync();
    value = (own - thread_rank())[source % Size], sync();
    return value;
  }
  template <class T>
  static T shfl_up(T value, unsigned distance) {
    return shfl(value, thread_rank() - (thread_rank() >= distance ? distance : 0));
  }
  int any(int predicate) const;
  int all(int predicate) const { return !any(!predicate); }

 private:
  unsigned meta_rank_, meta_size_;
};

template <unsigned Size>
using Tile = std::conditional_t<(Size > musa_emulated::kLanes), WideTile<Size>, coalesced_group>;

template <unsigned Size, class Parent = void>
struct thread_block_tile : Tile<Size> {
  explicit thread_block_tile(const Tile<Size>& threads) : Tile<Size>(threads) {}
  template <class Other>
  thread_block_tile(const thread_block_tile<Size, Other>& tile) : Tile<Size>(tile) {}

  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
};

// The emulator needs no such memory.
template <unsigned = 1024>
struct block_tile_memory {};

// A block or some lanes, for code that takes either.
class thread_group {
 public:
  thread_group(thread_block) : lanes_(0) {}
  thread_group(const coalesced_group& lanes) : lanes_(lanes) {}

  void sync() const { lanes_.size() ? lanes_.sync() : thread_block::sync(); }
  unsigned size() const { return lanes_.size() ? lanes_.size() : thread_block::size(); }
  unsigned num_threads() const { return size(); }
  unsigned thread_rank() const { return lanes_.size() ? lanes_.thread_rank() : thread_block::thread_rank(); }

 private:
  coalesced_group lanes_;
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
inline coalesced_group coalesced_threads(unsigned line = __builtin_LINE()) {
  return coalesced_group(musa_emulated::converge(line));
}

template <unsigned Size>
thread_block this_thread_block(block_tile_memory<Size>&) {
  return {};
}
inline thread_block_tile<1> this_thread() {
  return thread_block_tile<1>(coalesced_group(1u << musa_emulated::lane()));
}

template <class Parent>
coalesced_group tiled_partition(const Parent& parent, unsigned size) {
  if (musa_emulated::segment_bits(size) != size - 1)
    musa_emulated::trap("a tile whose size is given at run time has over 32 threads");
  if constexpr (std::is_base_of<coalesced_group, Parent>::value) return parent.tile(size);
  const unsigned rank = parent.thread_rank();
  if (rank % size != musa_emulated::lane() % size)
    musa_emulated::trap("the CPU emulator cannot tile a thread_group of scattered lanes");
  return coalesced_group(musa_emulated::Segment(size).mask, rank / size, (parent.size() + size - 1) / size);
}

template <unsigned Size, class Parent>
thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  if constexpr (Size > musa_emulated::kLanes) {
    return thread_block_tile<Size, Parent>(WideTile<Size>(parent.thread_rank(), parent.size()));
  } else {
    return thread_block_tile<Size, Parent>(tiled_partition(parent, Size));
  }
}

template <class Label>
coalesced_group labeled_partition(const coalesced_group& parent, Label label) {
  return parent.with_label((unsigned long long)label);
}

inline coalesced_group binary_partition(const coalesced_group& parent, bool side) {
  return parent.with_label(side);
}

template <class Group>
void sync(const Group& group) {
  group.sync();
}
template <class Group>
auto thread_rank(const Group& group) {
  return group.thread_rank();
}
template <class Group>
auto group_size(const Group& group) {
  return group.size();
}

template <class Group, class Function, class... Arguments>
void invoke_one(const Group& group, Function&& function, Arguments&&... arguments) {
  if (group.thread_rank() == 0) function(arguments...);
}

template <class Group, class Function, class... Arguments>
auto invoke_one_broadcast(const Group& group, Function&& function, Arguments&&... arguments) {
  return group.shfl(group.thread_rank() ? decltype(function(arguments...))() : function(arguments...), 0);
}

// Each thread copies its share at once, so waiting for the copy is waiting for the group.
template <class Group>
void memcpy_async(const Group& group, void* to, const void* from, size_t bytes) {
  const size_t share = (bytes + group.size() - 1) / group.size(),
               first = std::min<size_t>(share * group.thread_rank(), bytes);
  memcpy(static_cast<char*>(to) + first, static_cast<const char*>(from) + first,
         std::min(share, bytes - first));
}

template <class Group, class T>
void memcpy_async(const Group& group, T* to, size_t room, const T* from, size_t count) {
  memcpy_async(group, to, from, std::min(room, count) * sizeof(T));
}

template <class Group>
void wait(const Group& group) {
  group.sync();
}
template <unsigned Pending, class Group>
void wait_prior(const Group& group) {
  group.sync();
}

#define MUSA_FUNCTOR(name, result)                  \
  template <class T>                                \
  struct name {                                     \
    T operator()(T a, T b) const { return result; } \
  };
MUSA_FUNCTOR(plus, a + b)
MUSA_FUNCTOR(less, b < a ? b : a)
MUSA_FUNCTOR(greater, a < b ? b : a)
MUSA_FUNCTOR(bit_and, (a & b))
MUSA_FUNCTOR(bit_or, a | b)
MUSA_FUNCTOR(bit_xor, a ^ b)
#undef MUSA_FUNCTOR

template <class Group, class T, class Combine = plus<T>>
T inclusive_scan(const Group& group, T value, Combine combine = {}) {
  for (unsigned step = 1; step < group.size(); step *= 2) {
    const T before = group.shfl_up(value, step);
    if (group.thread_rank() >= step) value = combine(before, value);
  }
  return value;
}

template <class Group, class T, class Combine = plus<T>>
T exclusive_scan(const Group& group, T value, Combine combine = {}) {
  const T before = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() ? before : T{};
}

template <class Group, class T, class Combine>
T reduce(const Group& group, T value, Combine combine) {
  return group.shfl(inclusive_scan(group, value, combine), group.size() - 1);
}

template <unsigned Size>
int WideTile<Size>::any(int predicate) const {
  return reduce(thread_block_tile<Size>(*this), int{predicate != 0}, bit_or<int>());
}

}  // namespace cooperative_groups
