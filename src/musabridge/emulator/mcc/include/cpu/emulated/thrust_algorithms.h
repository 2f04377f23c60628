// thrust's policies and algorithms. On the device, one thread of a kernel runs the whole of each.
#pragma once

#include <emulated/library.h>
#include <emulated/serial.h>

#include <optional>

namespace thrust {
namespace detail {

struct Policy {
  bool on_device;
  musaStream_t stream = nullptr;

  Policy on(musaStream_t other) const { return {on_device, other}; }
  // Temporary memory comes from the host, so an allocator for it is not needed.
  template <class Allocator>
  Policy operator()(Allocator&&) const {
    return *this;
  }
};

template <class Algorithm, class... Arguments>
auto run(const char* name, Algorithm algorithm, Policy policy, Arguments... arguments) {
  if (!policy.on_device || musa_emulated::in_kernel()) return algorithm(arguments...);
  const auto wait_for = [&](auto work) {
    check(musa_emulated::enqueue(name, policy.stream, 1, work));
    check(musaStreamSynchronize(policy.stream));
  };
  using Result = decltype(algorithm(arguments...));
  if constexpr (std::is_void<Result>::value) {
    wait_for([=](size_t) { algorithm(arguments...); });
  } else {
    std::optional<Result> result;
    wait_for([=, &result](size_t) { result.emplace(algorithm(arguments...)); });
    return *result;
  }
}

template <class Algorithm, class First, class... Rest,
          class = std::enable_if_t<!std::is_same<First, Policy>::value>>
auto run(const char* name, Algorithm algorithm, First first, Rest... rest) {
  return run(name, algorithm, Policy{(kOnDevice<First> || ... || kOnDevice<Rest>)}, first, rest...);
}

}  // namespace detail

constexpr detail::Policy host{false}, seq{false}, device{true};

namespace system::musa {
constexpr detail::Policy par{true}, par_nosync{true};
}
namespace musa = system::musa;

// clang-format off
#define MUSA_ALGORITHMS(X) \
  X(adjacent_difference) X(all_of) X(any_of) X(binary_search) X(copy) X(copy_if) X(copy_n) X(count) \
  X(count_if) X(equal) X(exclusive_scan) X(exclusive_scan_by_key) X(fill) X(fill_n) X(find) X(find_if) \
  X(for_each) X(for_each_n) X(gather) X(generate) X(inclusive_scan) X(inclusive_scan_by_key) \
  X(inner_product) X(is_sorted) X(lower_bound) X(max_element) X(merge) X(min_element) X(minmax_element) \
  X(none_of) X(partition) X(partition_point) X(reduce) X(reduce_by_key) X(remove) X(remove_copy_if) \
  X(remove_if) X(replace) X(replace_if) X(reverse) X(reverse_copy) X(scatter) X(sequence) \
  X(set_difference) X(set_intersection) X(set_union) X(sort) X(sort_by_key) X(stable_partition) \
  X(stable_sort) X(stable_sort_by_key) X(tabulate) X(transform) X(transform_exclusive_scan) \
  X(transform_if) X(transform_inclusive_scan) X(transform_reduce) X(unique) X(unique_by_key) \
  X(unique_by_key_copy) X(unique_copy) X(upper_bound)
// clang-format on
#define MUSA_ALGORITHM(name)                                                                           \
  template <class... Arguments>                                                                        \
  auto name(Arguments... arguments) {                                                                  \
    return detail::run(                                                                                \
        "thrust::" #name, [](auto... given) { return detail::serial::name(given...); }, arguments...); \
  }
MUSA_ALGORITHMS(MUSA_ALGORITHM)
#undef MUSA_ALGORITHM
#undef MUSA_ALGORITHMS

}  // namespace thrust
