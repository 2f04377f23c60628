// thrust's common algorithms.
#include <thrust/adjacent_difference.h>
#include <thrust/binary_search.h>
#include <thrust/copy.h>
#include <thrust/count.h>
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/extrema.h>
#include <thrust/find.h>
#include <thrust/for_each.h>
#include <thrust/gather.h>
#include <thrust/host_vector.h>
#include <thrust/inner_product.h>
#include <thrust/iterator/constant_iterator.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/discard_iterator.h>
#include <thrust/iterator/permutation_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <thrust/iterator/zip_iterator.h>
#include <thrust/merge.h>
#include <thrust/partition.h>
#include <thrust/reduce.h>
#include <thrust/remove.h>
#include <thrust/reverse.h>
#include <thrust/scan.h>
#include <thrust/scatter.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include <thrust/transform.h>
#include <thrust/transform_reduce.h>
#include <thrust/unique.h>

#include "cases.h"

using Ints = std::vector<int>;
using Vector = thrust::device_vector<int>;

bool holds(const Vector& found, const Ints& expected) {
  const thrust::host_vector<int> copied = found;
  return Ints(copied.begin(), copied.end()) == expected;
}

struct IsOdd {
  __host__ __device__ bool operator()(int x) const { return x & 1; }
};

struct Squared {
  __host__ __device__ int operator()(int x) const { return x * x; }
};

struct AddsToFirst {
  template <class Tuple>
  __host__ __device__ void operator()(Tuple both) const {
    thrust::get<0>(both) += thrust::get<1>(both);
  }
};

CASE(vectors) {
  Vector a(3, 7), b = Ints{1, 2};
  a[1] = 5, a[2] += b[1], a.push_back(a[0]), b.resize(3);
  EXPECT(holds(a, {7, 5, 9, 7}) && holds(b, {1, 2, 0}) && a.back() == 7 && a != b);
  Ints copied(4);
  thrust::copy(a.rbegin(), a.rend(), copied.begin());
  thrust::sort(copied.begin() + 1, copied.end());
  thrust::copy_n(copied.data(), 3, b.begin());
  EXPECT(holds(b, {7, 5, 7}));
}

CASE(raw_pointers_on_a_stream) {
  const Buffer<int> keys({9, 2, 7, 2}), items({0, 1, 2, 3});
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  thrust::stable_sort_by_key(thrust::cuda::par.on(stream), keys.data, keys.data + 4, items.data,
                             thrust::greater<int>());
  EXPECT(keys.holds({9, 7, 2, 2}) && items.holds({0, 2, 1, 3}));
  EXPECT(thrust::unique(thrust::device, keys.data, keys.data + 4) == keys.data + 3);
  const thrust::device_ptr<int> first = thrust::device_pointer_cast(items.data);
  EXPECT(thrust::raw_pointer_cast(thrust::max_element(first, first + 4)) == items.data + 3 && first[1] == 2);
}

CASE(reductions_and_searches) {
  const Vector x = Ints{1, 3, 3, 4, 8}, wanted = Ints{0, 3, 9};
  EXPECT(thrust::reduce(x.begin(), x.end()) == 19 && thrust::reduce(x.begin(), x.end(), 0.5) == 19.5);
  EXPECT(thrust::transform_reduce(x.begin(), x.end(), Squared(), 0, thrust::maximum<int>()) == 64);
  EXPECT(thrust::inner_product(x.begin(), x.end(), x.begin(), 1) == 100);
  EXPECT(thrust::count_if(x.begin(), x.end(), IsOdd()) == 3 &&
         thrust::find(x.begin(), x.end(), 3) == x.begin() + 1);
  Vector places(3), merged(8);
  thrust::upper_bound(x.begin(), x.end(), wanted.begin(), wanted.end(), places.begin());
  EXPECT(holds(places, {0, 3, 5}) && thrust::lower_bound(x.begin(), x.end(), 3) == x.begin() + 1);
  thrust::merge(x.begin(), x.end(), wanted.begin(), wanted.end(), merged.begin());
  EXPECT(holds(merged, {0, 1, 3, 3, 3, 4, 8, 9}));
}

CASE(scans) {
  Vector keys = Ints{1, 1, 2, 2, 2}, x(5), y(5);
  thrust::sequence(x.begin(), x.end(), 1);
  thrust::exclusive_scan_by_key(keys.begin(), keys.end(), x.begin(), y.begin(), 10);
  EXPECT(holds(y, {10, 11, 10, 13, 17}));
  const auto ends =
      thrust::reduce_by_key(keys.begin(), keys.end(), x.begin(), thrust::make_discard_iterator(), y.begin());
  y.erase(ends.second, y.end());
  EXPECT(holds(y, {3, 12}));
  thrust::inclusive_scan(x.begin(), x.end(), x.begin());
  thrust::exclusive_scan(keys.begin(), keys.end(), keys.begin());
  EXPECT(holds(x, {1, 3, 6, 10, 15}) && holds(keys, {0, 1, 2, 4, 6}));
  thrust::adjacent_difference(x.begin(), x.end(), x.begin());
  EXPECT(holds(x, {1, 2, 3, 4, 5}));
}

CASE(selections) {
  Vector x = Ints{4, 1, 6, 3, 5}, order = Ints{4, 0, 1, 3, 2}, y(5);
  thrust::gather(order.begin(), order.end(), x.begin(), y.begin());
  EXPECT(holds(y, {5, 4, 1, 3, 6}));
  thrust::scatter(x.begin(), x.end(), order.begin(), y.begin());
  EXPECT(thrust::stable_partition(y.begin(), y.end(), IsOdd()) == y.begin() + 3 && holds(y, {1, 5, 3, 6, 4}));
  y.resize(thrust::copy_if(order.begin(), order.end(), x.begin(), y.begin(), IsOdd()) - y.begin());
  x.erase(thrust::remove_if(x.begin(), x.end(), IsOdd()), x.end());
  thrust::reverse(x.begin(), x.end());
  EXPECT(holds(y, {0, 3, 2}) && holds(x, {6, 4}));
}

CASE(iterators) {
  Vector a = Ints{2, 1, 2}, b = Ints{9, 5, 3}, c(3);
  const auto pairs = thrust::make_zip_iterator(thrust::make_tuple(a.begin(), b.begin()));
  thrust::sort(pairs, thrust::make_zip_iterator(thrust::make_tuple(a.end(), b.end())));
  EXPECT(holds(a, {1, 2, 2}) && holds(b, {5, 3, 9}));
  thrust::for_each(pairs + 1, pairs + 3, AddsToFirst());
  EXPECT(holds(a, {1, 5, 11}));
  const auto squares = thrust::make_transform_iterator(thrust::counting_iterator<int>(1), Squared());
  thrust::transform(squares, squares + 3, thrust::make_constant_iterator(1), c.begin(), thrust::minus<int>());
  EXPECT(holds(c, {0, 3, 8}) && squares[3] == 16);
  const Vector order = Ints{2, 0};
  thrust::fill_n(thrust::make_permutation_iterator(c.begin(), order.begin()), 2, -1);
  int* raw = thrust::raw_pointer_cast(c.data());
  thrust::for_each_n(thrust::make_counting_iterator(0), 2, [=] __device__(int at) { raw[at] *= 2; });
  EXPECT(holds(c, {-2, 6, -1}));
}

CASE(inside_a_kernel) {
  in_block(2, [] __device__() {
    int own[] = {3, 1, 2};
    thrust::sort(thrust::seq, own, own + 3);
    EXPECT(own[0] == 1 && thrust::binary_search(thrust::seq, own, own + 3, 3));
  });
}
