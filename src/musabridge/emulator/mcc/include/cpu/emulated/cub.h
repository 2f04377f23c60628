// cub's collectives for warps and blocks: reduce, scan, load and store. Each algorithm gives the same result,
// so one serves for all. The names and the version are those of MooreThreads/muAlg.
#pragma once

#include <emulated/lanes.h>

#include <algorithm>
#include <iterator>
#include <limits>

#define CUB_VERSION 101702
#define CUB_MAJOR_VERSION 1
#define CUB_MINOR_VERSION 17
#define CUB_PTX_WARP_THREADS 32
#define CUB_MIN(a, b) ((b) < (a) ? (b) : (a))
#define CUB_MAX(a, b) ((b) > (a) ? (b) : (a))

namespace cub {

enum BlockReduceAlgorithm {
  BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY,
  BLOCK_REDUCE_RAKING,
  BLOCK_REDUCE_WARP_REDUCTIONS
};
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };
#define MUSA_ALGORITHMS(prefix) prefix##_DIRECT, prefix##_STRIPED, prefix##_VECTORIZE, prefix##_TRANSPOSE
enum BlockLoadAlgorithm {
  MUSA_ALGORITHMS(BLOCK_LOAD),
  BLOCK_LOAD_WARP_TRANSPOSE,
  BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED
};
enum BlockStoreAlgorithm {
  MUSA_ALGORITHMS(BLOCK_STORE),
  BLOCK_STORE_WARP_TRANSPOSE,
  BLOCK_STORE_WARP_TRANSPOSE_TIMESLICED
};
enum WarpLoadAlgorithm { MUSA_ALGORITHMS(WARP_LOAD) };
enum WarpStoreAlgorithm { MUSA_ALGORITHMS(WARP_STORE) };
#undef MUSA_ALGORITHMS

struct NullType {};

// Maps a number's bits to an unsigned integer that sorts as the number does, and back.
template <class T>
struct Traits {
  using UnsignedBits = std::conditional_t<
      sizeof(T) == 1, unsigned char,
      std::conditional_t<sizeof(T) == 2, unsigned short,
                         std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>>>;
  static constexpr UnsignedBits kSign = std::is_unsigned_v<T> ? 0 : UnsignedBits(1) << (8 * sizeof(T) - 1);
  // A negative float grows as its bits shrink.
  static constexpr UnsignedBits kNegative = std::is_integral_v<T> ? kSign : UnsignedBits(-1);

  static UnsignedBits TwiddleIn(UnsignedBits bits) { return bits ^ (bits & kSign ? kNegative : kSign); }
  static UnsignedBits TwiddleOut(UnsignedBits key) { return key ^ (key & kSign ? kSign : kNegative); }
};

template <int N>
struct PowerOfTwo {
  static constexpr bool VALUE = (N & (N - 1)) == 0;
};

// Rounded up.
template <int N>
struct Log2 {
  static constexpr int VALUE = N > 1 ? 32 - __builtin_clz(N - 1) : 0;
};

template <class K, class V>
struct KeyValuePair {
  using Key = K;
  using Value = V;
  Key key;
  Value value;

  KeyValuePair() = default;
  KeyValuePair(const Key& key, const Value& value) : key(key), value(value) {}
  bool operator!=(const KeyValuePair& other) const { return key != other.key || value != other.value; }
};

template <class T>
struct Uninitialized {
  alignas(T) char bytes[sizeof(T)];
  T& Alias() { return *reinterpret_cast<T*>(bytes); }
};

#define MUSA_FUNCTOR(name, Result, result)                    \
  struct name {                                               \
    template <class A, class B>                               \
    auto operator()(const A& a, const B& b) const -> Result { \
      return result;                                          \
    }                                                         \
  };
#define MUSA_COMMON std::common_type_t<A, B>
MUSA_FUNCTOR(Sum, decltype(a + b), a + b)
MUSA_FUNCTOR(Difference, decltype(a - b), a - b)
MUSA_FUNCTOR(Equality, bool, a == b)
MUSA_FUNCTOR(Inequality, bool, a != b)
MUSA_FUNCTOR(Max, MUSA_COMMON, CUB_MAX(a, b))
MUSA_FUNCTOR(Min, MUSA_COMMON, CUB_MIN(a, b))
MUSA_FUNCTOR(ArgMax, A, b.value > a.value || (a.value == b.value && b.key < a.key) ? b : a)
MUSA_FUNCTOR(ArgMin, A, b.value < a.value || (a.value == b.value && b.key < a.key) ? b : a)
#undef MUSA_COMMON
#undef MUSA_FUNCTOR

inline unsigned LaneId() { return musa_emulated::lane(); }
inline unsigned WarpId() { return musa_emulated::thread_rank() / CUB_PTX_WARP_THREADS; }
inline void CTA_SYNC() { __syncthreads(); }

template <int Width, class T>
T ShuffleIndex(T value, int source, unsigned mask) {
  return musa_emulated::shuffle(mask, value, source, Width);
}

template <int Width, class T>
T ShuffleUp(T value, int distance, int first, unsigned mask) {
  const int own = LaneId();
  return musa_emulated::from_lane(mask, value, own % Width - distance >= first ? own - distance : own);
}

template <int Width, class T>
T ShuffleDown(T value, int distance, int last, unsigned mask) {
  const int own = LaneId();
  return musa_emulated::from_lane(mask, value, own % Width + distance <= last ? own + distance : own);
}

namespace detail {

// Kernels put vectors straight after a TempStorage in dynamic shared memory, so its size keeps them aligned.
constexpr int kStorageUnit = 16;

// Shared memory for one value of each warp, and one more.
template <class T, int Threads>
class BlockCollective {
 protected:
  static constexpr int kWarps = (Threads + CUB_PTX_WARP_THREADS - 1) / CUB_PTX_WARP_THREADS;

 public:
  struct TempStorage {
    Uninitialized<T> slots[(kWarps / kStorageUnit + 1) * kStorageUnit];
  };

  BlockCollective() : BlockCollective(own_storage()) {}
  BlockCollective(TempStorage& storage) : storage_(storage) {}

 protected:
  T& slot(int index) { return storage_.slots[index].Alias(); }
  const int rank_ = musa_emulated::thread_rank(), warp_ = rank_ / CUB_PTX_WARP_THREADS;
  const musa_emulated::Segment lanes_{CUB_PTX_WARP_THREADS};

 private:
  static TempStorage& own_storage() {
    static thread_local TempStorage storage;
    return storage;
  }
  TempStorage& storage_;
};

template <int Width>
struct WarpCollective {
  struct TempStorage {};
  WarpCollective(TempStorage&) {}

 protected:
  const musa_emulated::Segment lanes_{Width};
};

template <class T, int Items, class Combine>
T fold(T (&items)[Items], Combine combine) {
  T total = items[0];
  for (int n = 1; n < Items; ++n) total = combine(total, items[n]);
  return total;
}

// Loads and stores the items of one of a tile's threads: a run of neighbours, or with Stripe one in so many.
template <int Stripe, int Items>
int place(int rank, int item) {
  return Stripe ? item * Stripe + rank : rank * Items + item;
}

template <int Stripe, class Iterator, class T, int Items, class... Default>
void load(int rank, Iterator from, T (&items)[Items], int valid = INT_MAX, Default... otherwise) {
  for (int n = 0; n < Items; ++n) {
    ((items[n] = otherwise), ...);
    if (place<Stripe, Items>(rank, n) < valid) items[n] = from[place<Stripe, Items>(rank, n)];
  }
}

template <int Stripe, class Iterator, class T, int Items>
void store(int rank, Iterator to, T (&items)[Items], int valid = INT_MAX) {
  for (int n = 0; n < Items; ++n) {
    if (place<Stripe, Items>(rank, n) < valid) to[place<Stripe, Items>(rank, n)] = items[n];
  }
}

template <class T, int Threads, int Items, bool Striped, bool InWarp>
struct Tile {
  struct TempStorage {
    char unused[kStorageUnit];
  };
  Tile() = default;
  Tile(TempStorage&) {}

  template <class Iterator, class... Limits>
  void Load(Iterator from, T (&items)[Items], Limits... limits) {
    load<Striped * Threads>(rank(), from, items, limits...);
  }

  template <class Iterator, class... Limits>
  void Store(Iterator to, T (&items)[Items], Limits... limits) {
    store<Striped * Threads>(rank(), to, items, limits...);
  }

 private:
  static int rank() { return InWarp ? musa_emulated::lane() % Threads : musa_emulated::thread_rank(); }
};

}  // namespace detail

#define MUSA_DIRECT(Verb, verb)                        \
  template <class... Arguments>                        \
  void Verb##DirectBlocked(Arguments&&... arguments) { \
    detail::verb<0>(arguments...);                     \
  }                                                    \
  template <int Threads, class... Arguments>           \
  void Verb##DirectStriped(Arguments&&... arguments) { \
    detail::verb<Threads>(arguments...);               \
  }
MUSA_DIRECT(Load, load)
MUSA_DIRECT(Store, store)
#undef MUSA_DIRECT

template <class T, int X, int Items, BlockLoadAlgorithm How = BLOCK_LOAD_DIRECT, int Y = 1, int Z = 1,
          int = 0>
using BlockLoad = detail::Tile<T, X * Y * Z, Items, How == BLOCK_LOAD_STRIPED, false>;
template <class T, int X, int Items, BlockStoreAlgorithm How = BLOCK_STORE_DIRECT, int Y = 1, int Z = 1,
          int = 0>
using BlockStore = detail::Tile<T, X * Y * Z, Items, How == BLOCK_STORE_STRIPED, false>;
template <class T, int Items, WarpLoadAlgorithm How = WARP_LOAD_DIRECT, int Width = CUB_PTX_WARP_THREADS,
          int = 0>
using WarpLoad = detail::Tile<T, Width, Items, How == WARP_LOAD_STRIPED, true>;
template <class T, int Items, WarpStoreAlgorithm How = WARP_STORE_DIRECT, int Width = CUB_PTX_WARP_THREADS,
          int = 0>
using WarpStore = detail::Tile<T, Width, Items, How == WARP_STORE_STRIPED, true>;

template <class T, int Width = CUB_PTX_WARP_THREADS, int = 0>
struct WarpReduce : detail::WarpCollective<Width> {
  using detail::WarpCollective<Width>::WarpCollective;

  template <class Combine>
  T Reduce(T value, Combine combine, int valid = Width) {
    return this->lanes_.reduce(value, combine, valid);
  }
  T Sum(T value, int valid = Width) { return Reduce(value, cub::Sum(), valid); }
  T Max(T value, int valid = Width) { return Reduce(value, cub::Max(), valid); }
  T Min(T value, int valid = Width) { return Reduce(value, cub::Min(), valid); }

  template <class Flag, class Combine>
  T TailSegmentedReduce(T value, Flag is_tail, Combine combine) {
    const auto& lanes = this->lanes_;
    const unsigned tails = __ballot_sync(lanes.mask, is_tail || lanes.rank == Width - 1) >> LaneId();
    return Reduce(value, combine, lanes.rank + __ffs(tails));
  }
  template <class Flag, class Combine>
  T HeadSegmentedReduce(T value, Flag is_head, Combine combine) {
    return TailSegmentedReduce(value, this->lanes_.read(is_head, this->lanes_.rank + 1), combine);
  }
  template <class Flag>
  T TailSegmentedSum(T value, Flag is_tail) {
    return TailSegmentedReduce(value, is_tail, cub::Sum());
  }
  template <class Flag>
  T HeadSegmentedSum(T value, Flag is_head) {
    return HeadSegmentedReduce(value, is_head, cub::Sum());
  }
};

template <class T, int Width = CUB_PTX_WARP_THREADS, int = 0>
struct WarpScan : detail::WarpCollective<Width> {
  using detail::WarpCollective<Width>::WarpCollective;

  T Broadcast(T value, unsigned source) { return this->lanes_.read(value, source); }

  template <class Combine>
  void InclusiveScan(T value, T& result, Combine combine) {
    result = this->lanes_.scan(value, combine);
  }
  template <class Combine>
  void InclusiveScan(T value, T& result, Combine combine, T& total) {
    InclusiveScan(value, result, combine);
    total = Broadcast(result, Width - 1);
  }
  template <class Combine>
  void Scan(T value, T& inclusive, T& exclusive, Combine combine) {
    InclusiveScan(value, inclusive, combine);
    exclusive = Broadcast(inclusive, this->lanes_.rank - 1);
  }
  template <class Combine>
  void Scan(T value, T& inclusive, T& exclusive, T initial, Combine combine) {
    Scan(this->lanes_.rank ? value : T(combine(initial, value)), inclusive, exclusive, combine);
    if (!this->lanes_.rank) exclusive = initial;
  }
  template <class Combine>
  void ExclusiveScan(T value, T& result, Combine combine) {
    Scan(value, value, result, combine);
  }
  template <class Combine>
  void ExclusiveScan(T value, T& result, T initial, Combine combine) {
    Scan(value, value, result, initial, combine);
  }
  template <class Combine>
  void ExclusiveScan(T value, T& result, Combine combine, T& total) {
    Scan(value, value, result, combine);
    total = Broadcast(value, Width - 1);
  }
  template <class Combine>
  void ExclusiveScan(T value, T& result, T initial, Combine combine, T& total) {
    ExclusiveScan(value, result, combine, total);
    result = this->lanes_.rank ? T(combine(initial, result)) : initial;
  }
  template <class... Total>
  void InclusiveSum(T value, T& result, Total&... total) {
    InclusiveScan(value, result, Sum(), total...);
  }
  template <class... Total>
  void ExclusiveSum(T value, T& result, Total&... total) {
    ExclusiveScan(value, result, T{}, Sum(), total...);
  }
};

template <class T, int X, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1, int Z = 1, int = 0>
struct BlockReduce : detail::BlockCollective<T, X * Y * Z> {
  using detail::BlockCollective<T, X * Y * Z>::BlockCollective;

  template <class Combine>
  T Reduce(T value, Combine combine, int valid = X * Y * Z) {
    valid = min(valid, X * Y * Z);
    value = this->lanes_.reduce(value, combine, valid - this->warp_ * CUB_PTX_WARP_THREADS);
    if (this->lanes_.rank == 0) this->slot(this->warp_) = value;
    __syncthreads();
    for (int warp = 1; this->rank_ == 0 && warp * CUB_PTX_WARP_THREADS < valid; ++warp)
      value = combine(value, this->slot(warp));
    return value;
  }
  template <int Items, class Combine>
  T Reduce(T (&items)[Items], Combine combine) {
    return Reduce(detail::fold(items, combine), combine);
  }
  T Sum(T value, int valid = X * Y * Z) { return Reduce(value, cub::Sum(), valid); }
  template <int Items>
  T Sum(T (&items)[Items]) {
    return Reduce(items, cub::Sum());
  }
};

// After the operator, a scan may take a variable for the block's total, or a callback that the first warp
// calls with that total and that returns what comes before the block.
template <class T, int X, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1, int = 0>
class BlockScan : public detail::BlockCollective<T, X * Y * Z> {
  template <class Combine>
  using IfOperator = std::enable_if_t<std::is_invocable<Combine, T&, T&>::value>;
  using One = T[1];

 public:
  using detail::BlockCollective<T, X * Y * Z>::BlockCollective;

  template <int Items, class Combine, class... Extra>
  IfOperator<Combine> InclusiveScan(T (&in)[Items], T (&out)[Items], Combine combine, Extra&... extra) {
    scan<true>(in, out, nullptr, combine, extra...);
  }
  template <int Items, class Combine, class... Extra>
  IfOperator<Combine> InclusiveScan(T (&in)[Items], T (&out)[Items], T initial, Combine combine,
                                    Extra&... extra) {
    scan<true>(in, out, &initial, combine, extra...);
  }
  template <int Items, class Combine, class... Extra>
  IfOperator<Combine> ExclusiveScan(T (&in)[Items], T (&out)[Items], Combine combine, Extra&... extra) {
    scan<false>(in, out, nullptr, combine, extra...);
  }
  template <int Items, class Combine, class... Extra>
  IfOperator<Combine> ExclusiveScan(T (&in)[Items], T (&out)[Items], T initial, Combine combine,
                                    Extra&... extra) {
    scan<false>(in, out, &initial, combine, extra...);
  }
  template <int Items, class... Extra>
  void InclusiveSum(T (&in)[Items], T (&out)[Items], Extra&... extra) {
    scan<true>(in, out, nullptr, Sum(), extra...);
  }
  template <int Items, class... Extra>
  void ExclusiveSum(T (&in)[Items], T (&out)[Items], Extra&... extra) {
    const T zero{};
    scan<false>(in, out, &zero, Sum(), extra...);
  }

#define MUSA_FOR_ONE_ITEM(name)                                             \
  template <class... Rest>                                                  \
  void name(T in, T& out, Rest&&... rest) {                                 \
    name(reinterpret_cast<One&>(in), reinterpret_cast<One&>(out), rest...); \
  }
  MUSA_FOR_ONE_ITEM(InclusiveScan)
  MUSA_FOR_ONE_ITEM(ExclusiveScan)
  MUSA_FOR_ONE_ITEM(InclusiveSum)
  MUSA_FOR_ONE_ITEM(ExclusiveSum)
#undef MUSA_FOR_ONE_ITEM

 private:
  // What comes before an item, if anything does.
  struct Prefix {
    bool exists;
    T value;

    template <class Combine>
    void append(const T& next, Combine combine) {
      value = std::exchange(exists, true) ? T(combine(value, next)) : next;
    }
  };

  void use_total(const T&, Prefix&) {}
  void use_total(const T& total, Prefix&, T& variable) { variable = total; }
  template <class Callback>
  void use_total(const T& total, Prefix& prefix, Callback& callback) {
    if (this->warp_ == 0) {
      const T before = callback(total);
      if (this->rank_ == 0) this->slot(this->kWarps) = before;
    }
    __syncthreads();
    prefix = {true, this->slot(this->kWarps)};
  }

  template <bool Inclusive, int Items, class Combine, class... Extra>
  void scan(T (&in)[Items], T (&out)[Items], const T* initial, Combine combine, Extra&... extra) {
    const auto& lanes = this->lanes_;
    const T through_own = lanes.scan(detail::fold(in, combine), combine);
    const T before_own = lanes.read(through_own, lanes.rank - 1);
    if (lanes.rank == CUB_PTX_WARP_THREADS - 1 || this->rank_ == X * Y * Z - 1)
      this->slot(this->warp_) = through_own;
    __syncthreads();
    Prefix warps{false, through_own}, earlier_warps = warps,
                                      prefix = initial ? Prefix{true, *initial} : warps;
    for (int warp = 0; warp < this->kWarps; ++warp) {
      if (warp == this->warp_) earlier_warps = warps;
      warps.append(this->slot(warp), combine);
    }
    use_total(warps.value, prefix, extra...);
    if (earlier_warps.exists) prefix.append(earlier_warps.value, combine);
    if (lanes.rank) prefix.append(before_own, combine);
    for (int n = 0; n < Items; ++n) {
      const T before = prefix.value;
      prefix.append(in[n], combine);
      out[n] = Inclusive ? prefix.value : before;
    }
  }
};

}  // namespace cub
