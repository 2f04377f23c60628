// cub's radix sorts, for the device and for a block, and a block's exchanges. As in MooreThreads/muAlg.
#pragma once

#include <emulated/cub_device.h>

namespace cub {

template <class T>
struct DoubleBuffer {
  T* d_buffers[2] = {};
  int selector = 0;

  DoubleBuffer() = default;
  DoubleBuffer(T* current, T* alternate) : d_buffers{current, alternate} {}
  T* Current() { return d_buffers[selector]; }
  T* Alternate() { return d_buffers[selector ^ 1]; }
};

namespace detail {

struct Digits {
  int begin, end;
  bool descending;

  // A key's bits, as an unsigned number that sorts as the key does. Keys that are no integers are floats.
  template <class Key>
  uint64_t of(const Key& key) const {
    constexpr uint64_t kSign = uint64_t{1} << (8 * sizeof key - 1);
    uint64_t bits = 0;
    memcpy(&bits, &key, sizeof key);
    if (!std::is_unsigned<Key>::value)
      bits = std::is_integral<Key>::value || bits < kSign ? bits ^ kSign : bits == kSign ? bits : ~bits;
    return end > begin ? (descending ? ~bits : bits) << (64 - end) >> (64 - end + begin) : 0;
  }

  template <class Key, class Item>
  void sort(Key* keys, Item* items, ptrdiff_t count) const {
    serial::stable_sort_by_key(keys, keys + count, items,
                               [this](const Key& a, const Key& b) { return of(a) < of(b); });
  }
};

template <class Key, class Item, class Offsets>
musaError_t sort_segments(void* storage, size_t& bytes, const Key* keys, Key* sorted_keys, const Item* items,
                          Item* sorted_items, int segments, Offsets begins, Offsets ends, Digits digits,
                          musaStream_t stream) {
  return run("cub's radix sort", storage, bytes, stream, [=] {
    for (int segment = 0; segment < segments; ++segment) {
      const ptrdiff_t first = at(begins, segment), count = std::max<ptrdiff_t>(at(ends, segment) - first, 0);
      serial::copy_n(keys + first, count, sorted_keys + first);
      serial::copy_n(items + first, count, sorted_items + first);
      digits.sort(sorted_keys + first, sorted_items + first, count);
    }
  });
}

// Runs `sort` from the current halves into the alternate ones, which then become current.
template <class Sort, class... T>
musaError_t with_buffers(void* storage, Sort sort, DoubleBuffer<T>&... buffers) {
  const musaError_t error = sort();
  if (storage) ((buffers.selector ^= 1), ...);
  return error;
}

}  // namespace detail

#define MUSA_DIGITS int begin_bit = 0, int end_bit = 8 * sizeof(Key)
#define MUSA_SORTS(Direction, descending, Count, parameters, segments)                                      \
  template <class Key, class Item, class Count>                                                             \
  static musaError_t SortPairs##Direction(MUSA_STORAGE, const Key* keys, Key* sorted_keys,                  \
                                          const Item* items, Item* sorted_items, MUSA_WORDS parameters,     \
                                          MUSA_DIGITS, MUSA_STREAM) {                                       \
    return detail::sort_segments(storage, bytes, keys, sorted_keys, items, sorted_items,                    \
                                 MUSA_WORDS segments, {begin_bit, end_bit, descending}, stream);            \
  }                                                                                                         \
  template <class Key, class Count>                                                                         \
  static musaError_t SortKeys##Direction(MUSA_STORAGE, const Key* keys, Key* sorted, MUSA_WORDS parameters, \
                                         MUSA_DIGITS, MUSA_STREAM) {                                        \
    return detail::sort_segments(storage, bytes, keys, sorted, keys, sorted, MUSA_WORDS segments,           \
                                 {begin_bit, end_bit, descending}, stream);                                 \
  }                                                                                                         \
  template <class Key, class Item, class... Rest>                                                           \
  static musaError_t SortPairs##Direction(MUSA_STORAGE, DoubleBuffer<Key>& keys, DoubleBuffer<Item>& items, \
                                          Rest... rest) {                                                   \
    return detail::with_buffers(                                                                            \
        storage,                                                                                            \
        [&] {                                                                                               \
          return SortPairs##Direction(storage, bytes, keys.Current(), keys.Alternate(), items.Current(),    \
                                      items.Alternate(), rest...);                                          \
        },                                                                                                  \
        keys, items);                                                                                       \
  }                                                                                                         \
  template <class Key, class... Rest>                                                                       \
  static musaError_t SortKeys##Direction(MUSA_STORAGE, DoubleBuffer<Key>& keys, Rest... rest) {             \
    return detail::with_buffers(                                                                            \
        storage,                                                                                            \
        [&] { return SortKeys##Direction(storage, bytes, keys.Current(), keys.Alternate(), rest...); },     \
        keys);                                                                                              \
  }
#define MUSA_WORDS(...) __VA_ARGS__
#define MUSA_BOTH_WAYS(...) MUSA_SORTS(, false, __VA_ARGS__) MUSA_SORTS(Descending, true, __VA_ARGS__)

struct DeviceRadixSort {
  MUSA_BOTH_WAYS(Count, (Count count),
                 (1, ConstantInputIterator<Count>(0), ConstantInputIterator<Count>(count)))
};

struct DeviceSegmentedRadixSort {
  MUSA_BOTH_WAYS(Offsets, (int, int segments, Offsets begins, Offsets ends), (segments, begins, ends))
};

#undef MUSA_BOTH_WAYS
#undef MUSA_WORDS
#undef MUSA_SORTS

// A thread's items are neighbours where they are blocked, and `Threads` apart where they are striped.
template <class T, int X, int Items, bool = false, int Y = 1, int Z = 1, int = 0>
class BlockExchange {
  static constexpr int kThreads = X * Y * Z;

 public:
  struct TempStorage {
    Uninitialized<T[kThreads * Items]> items;
  };

  BlockExchange(TempStorage& storage) : all_(storage.items.Alias()) {}

  template <int Stripe>
  void put(const T (&items)[Items]) {
    detail::store<Stripe>(musa_emulated::thread_rank(), all_, items), __syncthreads();
  }
  template <int Stripe>
  void take(T (&items)[Items]) {
    detail::load<Stripe>(musa_emulated::thread_rank(), all_, items);
  }

  void BlockedToStriped(const T (&in)[Items], T (&out)[Items]) { put<0>(in), take<kThreads>(out); }
  void StripedToBlocked(const T (&in)[Items], T (&out)[Items]) { put<kThreads>(in), take<0>(out); }
  void BlockedToStriped(T (&items)[Items]) { BlockedToStriped(items, items); }
  void StripedToBlocked(T (&items)[Items]) { StripedToBlocked(items, items); }

 private:
  T* all_;
};

template <class Key, int X, int Items, class Item = NullType, int = 4, bool = true,
          BlockScanAlgorithm = BLOCK_SCAN_WARP_SCANS, int = 0, int Y = 1, int Z = 1, int = 0>
class BlockRadixSort {
  static constexpr int kThreads = X * Y * Z;
  using Keys = BlockExchange<Key, kThreads, Items>;
  using Values = BlockExchange<Item, kThreads, Items>;

 public:
  // cub's own holds the keys and the values in turn. This keeps the values elsewhere, so that it is no
  // larger.
  using TempStorage = typename Keys::TempStorage;

  BlockRadixSort(TempStorage& storage) : storage_(storage) {}

#define MUSA_SORT(name, descending, stripe)                        \
  void name(Key(&keys)[Items], Item(&items)[Items], MUSA_DIGITS) { \
    sort<stripe>(keys, items, {begin_bit, end_bit, descending});   \
  }                                                                \
  void name(Key(&keys)[Items], MUSA_DIGITS) {                      \
    Item none[Items] = {};                                         \
    name(keys, none, begin_bit, end_bit);                          \
  }
  MUSA_SORT(Sort, false, 0)
  MUSA_SORT(SortDescending, true, 0)
  MUSA_SORT(SortBlockedToStriped, false, kThreads)
  MUSA_SORT(SortDescendingBlockedToStriped, true, kThreads)
#undef MUSA_SORT

 private:
  template <int Stripe>
  void sort(Key (&keys)[Items], Item (&items)[Items], detail::Digits digits) {
    static thread_local typename Values::TempStorage values;
    Keys(storage_).template put<0>(keys), Values(values).template put<0>(items);
    if (musa_emulated::thread_rank() == 0)
      digits.sort(storage_.items.Alias(), values.items.Alias(), kThreads * Items);
    __syncthreads();
    Keys(storage_).template take<Stripe>(keys), Values(values).template take<Stripe>(items);
    __syncthreads();
  }

  TempStorage& storage_;
};

#undef MUSA_DIGITS

}  // namespace cub
