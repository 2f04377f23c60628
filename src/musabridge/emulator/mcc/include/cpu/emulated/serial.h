// thrust's algorithms as plain loops, for thrust_algorithms.h and cub_device.h to run.
//
// A and B are inputs, and O and P outputs. Iterators are only offset and never assigned, since one that holds
// a lambda cannot be.
#pragma once

#include <emulated/thrust_iterators.h>

#include <numeric>
#include <vector>

namespace thrust::detail::serial {

#define MUSA_EACH(i) for (ptrdiff_t i = 0, size = last - first; i < size; ++i)

// Element by element.

template <class A, class F>
A for_each(A first, A last, F function) {
  MUSA_EACH(i) function(at(first, i));
  return last;
}

template <class A, class O, class F>
O transform(A first, A last, O out, F function) {
  MUSA_EACH(i) at(out, i) = function(at(first, i));
  return out + (last - first);
}

template <class A, class B, class O, class F>
O transform(A first, A last, B second, O out, F function) {
  MUSA_EACH(i) at(out, i) = function(at(first, i), at(second, i));
  return out + (last - first);
}

template <class A, class B, class O, class F, class Test>
O transform_if(A first, A last, B stencil, O out, F function, Test test) {
  MUSA_EACH(i) if (test(at(stencil, i))) at(out, i) = function(at(first, i));
  return out + (last - first);
}

template <class A, class O, class F, class Test>
O transform_if(A first, A last, O out, F function, Test test) {
  return serial::transform_if(first, last, first, out, function, test);
}

template <class A, class O>
O copy(A first, A last, O out) {
  MUSA_EACH(i) at(out, i) = at(first, i);
  return out + (last - first);
}

template <class O, class F>
void tabulate(O first, O last, F function) {
  MUSA_EACH(i) at(first, i) = function(i);
}
template <class O, class F>
void generate(O first, O last, F function) {
  MUSA_EACH(i) at(first, i) = function();
}
template <class O, class T>
void fill(O first, O last, T value) {
  MUSA_EACH(i) at(first, i) = value;
}
template <class O, class T = Value<O>>
void sequence(O first, O last, T start = 0, T step = 1) {
  MUSA_EACH(i) at(first, i) = start + step * i;
}
template <class A, class Test, class T>
void replace_if(A first, A last, Test test, T value) {
  MUSA_EACH(i) if (test(at(first, i))) at(first, i) = value;
}
template <class A, class T>
void replace(A first, A last, T old, T value) {
  MUSA_EACH(i) if (at(first, i) == old) at(first, i) = value;
}
template <class A, class B, class O>
void scatter(A first, A last, B places, O out) {
  MUSA_EACH(i) at(out, at(places, i)) = at(first, i);
}
template <class A, class B, class O>
O gather(A first, A last, B source, O out) {
  return serial::transform(first, last, out, [&](auto place) { return Value<B>(at(source, place)); });
}

template <class A, class F>
A for_each_n(A first, ptrdiff_t count, F function) {
  return serial::for_each(first, first + count, function);
}
template <class A, class O>
O copy_n(A first, ptrdiff_t count, O out) {
  return serial::copy(first, first + count, out);
}
template <class O, class T>
O fill_n(O first, ptrdiff_t count, T value) {
  return serial::fill(first, first + count, value), first + count;
}

template <class A>
std::vector<Value<A>> values(A first, A last) {
  std::vector<Value<A>> found;
  MUSA_EACH(i) found.push_back(at(first, i));
  return found;
}

template <class A, class O>
O reverse_copy(A first, A last, O out) {
  const auto all = values(first, last);
  return serial::copy(all.rbegin(), all.rend(), out);
}
template <class A>
void reverse(A first, A last) {
  serial::reverse_copy(first, last, first);
}

template <class A, class O, class F = minus<>>
O adjacent_difference(A first, A last, O out, F subtract = {}) {
  const auto all = values(first, last);
  MUSA_EACH(i) at(out, i) = i ? Value<A>(subtract(all[i], all[i - 1])) : all[0];
  return out + all.size();
}

// Reductions and searches.

template <class A, class F, class T, class Combine>
T transform_reduce(A first, A last, F function, T total, Combine combine) {
  MUSA_EACH(i) total = combine(total, function(at(first, i)));
  return total;
}

template <class A, class T = Value<A>, class Combine = plus<T>>
T reduce(A first, A last, T total = {}, Combine combine = {}) {
  MUSA_EACH(i) total = combine(total, at(first, i));
  return total;
}

template <class A, class B, class T, class Add = plus<T>, class Multiply = multiplies<T>>
T inner_product(A first, A last, B second, T total, Add add = {}, Multiply multiply = {}) {
  MUSA_EACH(i) total = add(total, multiply(at(first, i), at(second, i)));
  return total;
}

template <class A, class Test>
ptrdiff_t count_if(A first, A last, Test test) {
  ptrdiff_t found = 0;
  MUSA_EACH(i) found += bool(test(at(first, i)));
  return found;
}

template <class A, class Test>
A find_if(A first, A last, Test test) {
  MUSA_EACH(i) if (test(at(first, i))) return first + i;
  return last;
}

template <class T>
auto equals(T wanted) {
  return [=](const auto& value) { return value == wanted; };
}

template <class A, class T>
ptrdiff_t count(A first, A last, T wanted) {
  return serial::count_if(first, last, equals(wanted));
}
template <class A, class T>
A find(A first, A last, T wanted) {
  return serial::find_if(first, last, equals(wanted));
}
template <class A, class Test>
bool any_of(A first, A last, Test test) {
  return serial::count_if(first, last, test) > 0;
}
template <class A, class Test>
bool none_of(A first, A last, Test test) {
  return !serial::any_of(first, last, test);
}
template <class A, class Test>
bool all_of(A first, A last, Test test) {
  return serial::count_if(first, last, test) == last - first;
}
template <class A, class B, class Same = equal_to<>>
bool equal(A first, A last, B second, Same same = {}) {
  return serial::inner_product(first, last, second, true, logical_and<>(), same);
}

template <class A, class Less = less<Value<A>>>
A min_element(A first, A last, Less less = {}) {
  ptrdiff_t best = 0;
  MUSA_EACH(i) if (less(at(first, i), at(first, best))) best = i;
  return first + best;
}

template <class A, class Less = less<Value<A>>>
A max_element(A first, A last, Less less = {}) {
  return serial::min_element(first, last, [&](auto&& a, auto&& b) { return less(b, a); });
}
template <class A, class Less = less<Value<A>>>
pair<A, A> minmax_element(A first, A last, Less less = {}) {
  return {serial::min_element(first, last, less), serial::max_element(first, last, less)};
}

template <class A, class Less = less<Value<A>>>
bool is_sorted(A first, A last, Less less = {}) {
  MUSA_EACH(i) if (i && less(at(first, i), at(first, i - 1))) return false;
  return true;
}

template <class A, class Test>
A partition_point(A first, A last, Test test) {
  ptrdiff_t low = 0, high = last - first;
  while (low < high) {
    const ptrdiff_t middle = (low + high) / 2;
    test(at(first, middle)) ? low = middle + 1 : high = middle;
  }
  return first + low;
}

// Each search has a second form, for many values at once.
#define MUSA_SEARCH(name, result, stored)                                                                \
  template <class A, class T, class Less = less<>>                                                       \
  auto name(A first, A last, T wanted, Less less = {}) {                                                 \
    return result;                                                                                       \
  }                                                                                                      \
  template <class A, class B, class O, class Less = less<>>                                              \
  O name(A first, A last, B wanted, B wanted_last, O out, Less less = {}) {                              \
    return serial::transform(wanted, wanted_last, out,                                                   \
                             [&](Value<B> one) { return serial::name(first, last, one, less) stored; }); \
  }
MUSA_SEARCH(lower_bound, serial::partition_point(first, last, [&](auto&& x) { return less(x, wanted); }),
            -first)
MUSA_SEARCH(upper_bound, serial::partition_point(first, last, [&](auto&& x) { return !less(wanted, x); }),
            -first)
MUSA_SEARCH(binary_search,
            serial::lower_bound(first, last, wanted, less) !=
                serial::upper_bound(first, last, wanted, less), )
#undef MUSA_SEARCH

// Scans. Those by key begin again wherever the key changes.

template <class A, class Same>
std::vector<bool> heads(A first, A last, Same same) {
  std::vector<bool> found;
  MUSA_EACH(i) found.push_back(!i || !same(at(first, i - 1), at(first, i)));
  return found;
}

template <class A, class B, class O, class Same = equal_to<>, class Combine = plus<>>
O inclusive_scan_by_key(A first, A last, B addends, O out, Same same = {}, Combine combine = {}) {
  const auto is_head = heads(first, last, same);
  auto totals = values(addends, addends + (last - first));
  MUSA_EACH(i) if (!is_head[i]) totals[i] = combine(totals[i - 1], totals[i]);
  return serial::copy(totals.begin(), totals.end(), out);
}

template <class A, class B, class O, class T = Value<B>, class Same = equal_to<>, class Combine = plus<>>
O exclusive_scan_by_key(A first, A last, B addends, O out, T start = {}, Same same = {},
                        Combine combine = {}) {
  const auto is_head = heads(first, last, same);
  T total = start;
  MUSA_EACH(i) {
    if (is_head[i]) total = start;
    at(out, i) = std::exchange(total, combine(total, at(addends, i)));
  }
  return out + (last - first);
}

template <class A, class O, class Combine = plus<>>
O inclusive_scan(A first, A last, O out, Combine combine = {}) {
  const constant_iterator<int> key;
  return serial::inclusive_scan_by_key(key, key + (last - first), first, out, equal_to<>(), combine);
}

template <class A, class O, class T = Value<A>, class Combine = plus<>>
O exclusive_scan(A first, A last, O out, T start = {}, Combine combine = {}) {
  const constant_iterator<int> key;
  return serial::exclusive_scan_by_key(key, key + (last - first), first, out, start, equal_to<>(), combine);
}

template <class A, class O, class F, class Combine>
O transform_inclusive_scan(A first, A last, O out, F function, Combine combine) {
  return serial::inclusive_scan(make_transform_iterator(first, function),
                                make_transform_iterator(last, function), out, combine);
}

template <class A, class O, class F, class T, class Combine>
O transform_exclusive_scan(A first, A last, O out, F function, T start, Combine combine) {
  return serial::exclusive_scan(make_transform_iterator(first, function),
                                make_transform_iterator(last, function), out, start, combine);
}

// Selections.

template <class A, class B, class O, class Test>
O copy_if(A first, A last, B stencil, O out, Test test) {
  ptrdiff_t kept = 0;
  MUSA_EACH(i) if (test(at(stencil, i))) at(out, kept++) = at(first, i);
  return out + kept;
}

template <class A, class O, class Test>
O copy_if(A first, A last, O out, Test test) {
  return serial::copy_if(first, last, first, out, test);
}
template <class A, class O, class Test>
O remove_copy_if(A first, A last, O out, Test test) {
  return serial::copy_if(first, last, out, std::not_fn(test));
}
template <class A, class B, class Test>
A remove_if(A first, A last, B stencil, Test test) {
  return serial::copy_if(first, last, stencil, first, std::not_fn(test));
}
template <class A, class Test>
A remove_if(A first, A last, Test test) {
  return serial::remove_if(first, last, first, test);
}
template <class A, class T>
A remove(A first, A last, T unwanted) {
  return serial::remove_if(first, last, equals(unwanted));
}

template <class A, class Test>
A stable_partition(A first, A last, Test test) {
  auto all = values(first, last);
  const auto middle = std::stable_partition(all.begin(), all.end(), test);
  return serial::copy(all.begin(), all.end(), first), first + (middle - all.begin());
}
template <class A, class Test>
A partition(A first, A last, Test test) {
  return serial::stable_partition(first, last, test);
}

template <class A, class O, class Same = equal_to<>>
O unique_copy(A first, A last, O out, Same same = {}) {
  return serial::copy_if(first, last, heads(first, last, same).cbegin(), out, identity<bool>());
}
template <class A, class Same = equal_to<>>
A unique(A first, A last, Same same = {}) {
  return serial::unique_copy(first, last, first, same);
}

template <class A, class B, class O, class P, class Same = equal_to<>, class Combine = plus<>>
pair<O, P> reduce_by_key(A first, A last, B addends, O keys, P out, Same same = {}, Combine combine = {}) {
  const auto is_head = heads(first, last, same);
  std::vector<Value<B>> totals;
  MUSA_EACH(i) {
    if (is_head[i])
      totals.push_back(at(addends, i));
    else
      totals.back() = combine(totals.back(), at(addends, i));
  }
  return {serial::unique_copy(first, last, keys, same), serial::copy(totals.begin(), totals.end(), out)};
}

template <class A, class B, class O, class P, class Same = equal_to<>>
pair<O, P> unique_by_key_copy(A first, A last, B items, O keys, P out, Same same = {}) {
  return serial::reduce_by_key(first, last, items, keys, out, same,
                               [](Value<B> kept, auto&&) { return kept; });
}
template <class A, class B, class Same = equal_to<>>
pair<A, B> unique_by_key(A first, A last, B items, Same same = {}) {
  return serial::unique_by_key_copy(first, last, items, first, items, same);
}

// Sorts.

template <class A, class B, class Less = less<Value<A>>>
void stable_sort_by_key(A first, A last, B items, Less less = {}) {
  const auto keys = values(first, last);
  const auto unsorted = values(items, items + keys.size());
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return less(keys[a], keys[b]); });
  MUSA_EACH(i) at(first, i) = keys[order[i]], at(items, i) = unsorted[order[i]];
}

template <class A, class B, class Less = less<Value<A>>>
void sort_by_key(A first, A last, B items, Less less = {}) {
  serial::stable_sort_by_key(first, last, items, less);
}
template <class A, class Less = less<Value<A>>>
void stable_sort(A first, A last, Less less = {}) {
  serial::stable_sort_by_key(first, last, first, less);
}
template <class A, class Less = less<Value<A>>>
void sort(A first, A last, Less less = {}) {
  serial::stable_sort(first, last, less);
}

#define MUSA_OF_TWO_SORTED(name)                                                      \
  template <class A, class B, class O, class Less = less<>>                           \
  O name(A first, A last, B second, B second_last, O out, Less less = {}) {           \
    const auto a = values(first, last);                                               \
    const auto b = values(second, second_last);                                       \
    std::vector<Value<A>> all;                                                        \
    std::name(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(all), less); \
    return serial::copy(all.begin(), all.end(), out);                                 \
  }
MUSA_OF_TWO_SORTED(merge)
MUSA_OF_TWO_SORTED(set_difference)
MUSA_OF_TWO_SORTED(set_intersection)
MUSA_OF_TWO_SORTED(set_union)
#undef MUSA_OF_TWO_SORTED
#undef MUSA_EACH

}  // namespace thrust::detail::serial
