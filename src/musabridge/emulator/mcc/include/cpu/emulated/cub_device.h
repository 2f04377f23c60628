// cub's algorithms for a whole device, and its iterators. As in MooreThreads/muAlg.
#pragma once

#include <emulated/cub.h>
#include <emulated/library.h>
#include <emulated/serial.h>

#define MUSA_STORAGE void *storage, size_t &bytes
#define MUSA_STREAM musaStream_t stream = nullptr, bool = false

namespace cub {

template <class T, class = ptrdiff_t>
using CountingInputIterator = thrust::counting_iterator<T>;
template <class T, class = ptrdiff_t>
using ConstantInputIterator = thrust::constant_iterator<T>;
template <class = ptrdiff_t>
using DiscardOutputIterator = thrust::discard_iterator<>;
template <class T, class Function, class Iterator, class = ptrdiff_t>
using TransformInputIterator = thrust::transform_iterator<Function, Iterator, T>;

namespace detail {

namespace serial = thrust::detail::serial;
using thrust::detail::at, thrust::detail::Value;

// A call without storage only asks how much is needed.
template <class Work>
musaError_t run(const char* name, MUSA_STORAGE, musaStream_t stream, Work work) {
  if (!storage) return bytes = 1, musaSuccess;
  return musa_emulated::enqueue(name, stream, 1, [=](size_t) mutable { work(); });
}

// Sums take the type of the output, unless that is discarded.
template <class In, class Out>
using Total = std::conditional_t<std::is_void<Value<Out>>::value, Value<In>, Value<Out>>;

template <class In, class Pick>
auto find_best(In in, ptrdiff_t count, Pick pick, Value<In> if_empty) {
  using Pair = KeyValuePair<int, Value<In>>;
  Pair best = count > 0 ? Pair(0, at(in, 0)) : Pair(1, if_empty);
  for (ptrdiff_t index = 1; index < count; ++index) best = pick(best, Pair(index, at(in, index)));
  return best;
}

}  // namespace detail

#define MUSA_RUN(name, ...) return detail::run("cub::" #name, storage, bytes, stream, [=] { __VA_ARGS__; })
#define MUSA_LIMITS std::numeric_limits<detail::Value<In>>

struct DeviceSegmentedReduce {
  template <class In, class Out, class Offsets, class Combine, class T>
  static musaError_t Reduce(MUSA_STORAGE, In in, Out out, int segments, Offsets begins, Offsets ends,
                            Combine combine, T start, MUSA_STREAM) {
    MUSA_RUN(Reduce,
             detail::serial::transform(begins, begins + segments, ends, out, [&](auto begin, auto end) {
               return detail::serial::reduce(in + begin, in + end, detail::Total<In, Out>(start), combine);
             }));
  }

#define MUSA_REDUCTION(name, start)                                                                 \
  template <class In, class Out, class Offsets>                                                     \
  static musaError_t name(MUSA_STORAGE, In in, Out out, int segments, Offsets begins, Offsets ends, \
                          MUSA_STREAM) {                                                            \
    return Reduce(storage, bytes, in, out, segments, begins, ends, cub::name(), start, stream);     \
  }
  MUSA_REDUCTION(Sum, (detail::Total<In, Out>()))
  MUSA_REDUCTION(Min, MUSA_LIMITS::max())
  MUSA_REDUCTION(Max, MUSA_LIMITS::lowest())
#undef MUSA_REDUCTION
};

struct DeviceReduce {
  template <class In, class Out, class Combine, class T>
  static musaError_t Reduce(MUSA_STORAGE, In in, Out out, ptrdiff_t count, Combine combine, T start,
                            MUSA_STREAM) {
    return DeviceSegmentedReduce::Reduce(storage, bytes, in, out, 1, Whole(0), Whole(count), combine, start,
                                         stream);
  }

#define MUSA_REDUCTION(name)                                                                        \
  template <class In, class Out>                                                                    \
  static musaError_t name(MUSA_STORAGE, In in, Out out, ptrdiff_t count, MUSA_STREAM) {             \
    return DeviceSegmentedReduce::name(storage, bytes, in, out, 1, Whole(0), Whole(count), stream); \
  }
#define MUSA_SEARCH(name, if_empty)                                                           \
  template <class In, class Out>                                                              \
  static musaError_t name(MUSA_STORAGE, In in, Out out, ptrdiff_t count, MUSA_STREAM) {       \
    MUSA_RUN(name, detail::at(out, 0) = detail::find_best(in, count, cub::name(), if_empty)); \
  }
  MUSA_REDUCTION(Sum)
  MUSA_REDUCTION(Min)
  MUSA_REDUCTION(Max)
  MUSA_SEARCH(ArgMin, MUSA_LIMITS::max())
  MUSA_SEARCH(ArgMax, MUSA_LIMITS::lowest())
#undef MUSA_SEARCH
#undef MUSA_REDUCTION

  template <class Keys, class Unique, class In, class Out, class Count, class Combine>
  static musaError_t ReduceByKey(MUSA_STORAGE, Keys keys, Unique unique, In in, Out out, Count runs,
                                 Combine combine, ptrdiff_t count, MUSA_STREAM) {
    MUSA_RUN(
        ReduceByKey,
        detail::at(runs, 0) =
            detail::serial::reduce_by_key(keys, keys + count, in, unique, out, Equality(), combine).second -
            out);
  }

 private:
  using Whole = ConstantInputIterator<ptrdiff_t>;
};

struct DeviceRunLengthEncode {
  template <class In, class Unique, class Lengths, class Count>
  static musaError_t Encode(MUSA_STORAGE, In in, Unique unique, Lengths lengths, Count runs, ptrdiff_t count,
                            MUSA_STREAM) {
    return DeviceReduce::ReduceByKey(storage, bytes, in, unique, ConstantInputIterator<int>(1), lengths, runs,
                                     Sum(), count, stream);
  }
};

struct DeviceScan {
  template <class In, class Out, class Combine>
  static musaError_t InclusiveScan(MUSA_STORAGE, In in, Out out, Combine combine, ptrdiff_t count,
                                   MUSA_STREAM) {
    MUSA_RUN(InclusiveScan, detail::serial::inclusive_scan(in, in + count, out, combine));
  }
  template <class In, class Out, class Combine, class T>
  static musaError_t ExclusiveScan(MUSA_STORAGE, In in, Out out, Combine combine, T start, ptrdiff_t count,
                                   MUSA_STREAM) {
    MUSA_RUN(ExclusiveScan, detail::serial::exclusive_scan(in, in + count, out, start, combine));
  }
  // Narrow integers are summed as ints.
  template <class In, class Out>
  static musaError_t InclusiveSum(MUSA_STORAGE, In in, Out out, ptrdiff_t count, MUSA_STREAM) {
    const auto widen = [](detail::Value<In> x) { return decltype(x + x)(x); };
    return InclusiveScan(storage, bytes, thrust::make_transform_iterator(in, widen), out, Sum(), count,
                         stream);
  }
  template <class In, class Out>
  static musaError_t ExclusiveSum(MUSA_STORAGE, In in, Out out, ptrdiff_t count, MUSA_STREAM) {
    return ExclusiveScan(storage, bytes, in, out, Sum(), detail::Value<In>() + detail::Value<In>(), count,
                         stream);
  }
  template <class Keys, class In, class Out, class Combine, class Same = Equality>
  static musaError_t InclusiveScanByKey(MUSA_STORAGE, Keys keys, In in, Out out, Combine combine,
                                        ptrdiff_t count, Same same = {}, MUSA_STREAM) {
    MUSA_RUN(InclusiveScanByKey,
             detail::serial::inclusive_scan_by_key(keys, keys + count, in, out, same, combine));
  }
  template <class Keys, class In, class Out, class Combine, class T, class Same = Equality>
  static musaError_t ExclusiveScanByKey(MUSA_STORAGE, Keys keys, In in, Out out, Combine combine, T start,
                                        ptrdiff_t count, Same same = {}, MUSA_STREAM) {
    MUSA_RUN(ExclusiveScanByKey,
             detail::serial::exclusive_scan_by_key(keys, keys + count, in, out, start, same, combine));
  }
  template <class Keys, class In, class Out, class... Rest>
  static musaError_t InclusiveSumByKey(MUSA_STORAGE, Keys keys, In in, Out out, Rest... rest) {
    return InclusiveScanByKey(storage, bytes, keys, in, out, Sum(), rest...);
  }
  template <class Keys, class In, class Out, class... Rest>
  static musaError_t ExclusiveSumByKey(MUSA_STORAGE, Keys keys, In in, Out out, Rest... rest) {
    return ExclusiveScanByKey(storage, bytes, keys, in, out, Sum(), detail::Value<In>(), rest...);
  }
};

struct DeviceSelect {
  template <class In, class Flags, class Out, class Count>
  static musaError_t Flagged(MUSA_STORAGE, In in, Flags flags, Out out, Count kept, ptrdiff_t count,
                             MUSA_STREAM) {
    MUSA_RUN(Flagged,
             detail::at(kept, 0) =
                 detail::serial::copy_if(in, in + count, flags, out, thrust::identity<bool>()) - out);
  }
  template <class In, class Out, class Count, class Test>
  static musaError_t If(MUSA_STORAGE, In in, Out out, Count kept, ptrdiff_t count, Test test, MUSA_STREAM) {
    return Flagged(storage, bytes, in, thrust::make_transform_iterator(in, test), out, kept, count, stream);
  }
  template <class In, class Out, class Count>
  static musaError_t Unique(MUSA_STORAGE, In in, Out out, Count kept, ptrdiff_t count, MUSA_STREAM) {
    MUSA_RUN(Unique, detail::at(kept, 0) = detail::serial::unique_copy(in, in + count, out) - out);
  }
};

// What is not selected follows, last first.
struct DevicePartition {
  template <class In, class Flags, class Out, class Count>
  static musaError_t Flagged(MUSA_STORAGE, In in, Flags flags, Out out, Count kept, ptrdiff_t count,
                             MUSA_STREAM) {
    const musaError_t error = DeviceSelect::Flagged(storage, bytes, in, flags, out, kept, count, stream);
    if (error) return error;
    MUSA_RUN(Flagged, detail::serial::copy_if(in, in + count, flags, std::make_reverse_iterator(out + count),
                                              std::logical_not<bool>()));
  }
  template <class In, class Out, class Count, class Test>
  static musaError_t If(MUSA_STORAGE, In in, Out out, Count kept, ptrdiff_t count, Test test, MUSA_STREAM) {
    return Flagged(storage, bytes, in, thrust::make_transform_iterator(in, test), out, kept, count, stream);
  }
};

struct DeviceHistogram {
  template <class In, class Count, class Level>
  static musaError_t HistogramEven(MUSA_STORAGE, In in, Count* bins, int levels, Level low, Level high,
                                   ptrdiff_t count, MUSA_STREAM) {
    MUSA_RUN(HistogramEven, std::fill_n(bins, levels - 1, 0);
             detail::serial::for_each_n(in, count, [&](auto x) {
               if (x >= low && x < high) ++bins[int((double(x) - low) * (levels - 1) / (double(high) - low))];
             }));
  }
};

struct DeviceMergeSort {
  template <class Keys, class Items, class Less>
  static musaError_t StableSortPairs(MUSA_STORAGE, Keys keys, Items items, ptrdiff_t count, Less less,
                                     MUSA_STREAM) {
    MUSA_RUN(StableSortPairs, detail::serial::stable_sort_by_key(keys, keys + count, items, less));
  }
  template <class... Rest>
  static musaError_t SortPairs(MUSA_STORAGE, Rest... rest) {
    return StableSortPairs(storage, bytes, rest...);
  }
  template <class Keys, class... Rest>
  static musaError_t StableSortKeys(MUSA_STORAGE, Keys keys, Rest... rest) {
    return StableSortPairs(storage, bytes, keys, keys, rest...);
  }
  template <class... Rest>
  static musaError_t SortKeys(MUSA_STORAGE, Rest... rest) {
    return StableSortKeys(storage, bytes, rest...);
  }
};

#undef MUSA_LIMITS
#undef MUSA_RUN

}  // namespace cub
