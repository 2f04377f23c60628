// Reads and writes through up to four checked indices: advanced indexing, scatters and their reductions.
#include <initializer_list>

#include "atomics.muh"
#include "launch.muh"
#include "strides.muh"

// Python asks for the first six. The last two move whole pieces of rows.
enum Action : Long { kRead, kWrite, kAdd, kMultiply, kMaximum, kMinimum, kReadPieces, kWritePieces };

struct alignas(16) Piece {
  Long bits[2];
};

inline Long elements_in_piece(Type type) {
  constexpr Long kSizes[] = {4, 2, 2, 8, 1, 1, 1, 2, 4, 8, 8, 16};
  return sizeof(Piece) / kSizes[type];
}

struct Index {
  Array<Long> positions;
  // Of the dimension that it selects in.
  Long size, stride;
};

template <class T>
DEVICE void combine(Action action, T* place, T x) {
  if (action == kAdd) return add_to(place, x);
  update(place, [=](T old) {
    return action == kMultiply ? old * x : action == kMaximum ? maximum(old, x) : minimum(old, x);
  });
}

template <class R>
DEVICE void combine(Action, Complex<R>* place, Complex<R> x) {
  add_to(place, x);
}

template <class T>
struct Indexed : Items {
  Action action;
  Long counts_from_end;
  Check check;
  // `x` has the shape of `values`, with strides of 0 where the indices select.
  Array<T> values, x;
  Index a, b, c, d;

  void prepare() {
    align({&values, &x, &a.positions, &b.positions, &c.positions, &d.positions}, false);
    const Long count = elements_in_piece(x.type);
    if (action > kWrite || !has_rows_in_pieces(count)) return;
    action = action == kRead ? kReadPieces : kWritePieces;
    values.size[0] /= count;
    for (Long dim = 1; dim < values.rank; ++dim) values.stride[dim] /= count, x.stride[dim] /= count;
    for (Index* index : {&a, &b, &c, &d}) index->stride /= count;
  }

  Long items_at_once() const { return action >= kReadPieces ? elements_in_piece(x.type) : 1; }

  bool has_rows_in_pieces(Long count) const {
    if (values.type != x.type || values.rank == 0 || values.stride[0] != 1 || x.stride[0] != 1) return false;
    Long steps = values.size[0];
    for (Long dim = 1; dim < values.rank; ++dim) steps |= values.stride[dim] | x.stride[dim];
    for (const Index* index : {&a, &b, &c, &d}) {
      if (index->positions.stride[0]) return false;
      steps |= index->stride;
    }
    return steps % count == 0 && (size_t(values.data) | size_t(x.data)) % sizeof(Piece) == 0;
  }

  DEVICE bool follow(const Index& index, Long at, Long& offset) const {
    if (!index.positions.data) return true;
    Long position = index.positions.load(at);
    if (position < 0 && counts_from_end) position += index.size;
    if (position < 0 || position >= index.size) return check.fail(index.size), false;
    return offset += position * index.stride, true;
  }

  DEVICE void operator()(Long item) const { b.positions.data ? run(item, a, b, c, d) : run(item, a); }

  template <class... Indices>
  DEVICE void run(Long item, const Indices&... indices) const {
    Long at[2 + sizeof...(Indices)] = {};
    find_offsets(at, item, values, x, indices.positions...);
    Long& place = at[1];
    int each = 1;
    const bool fits = (follow(indices, at[++each], place) && ...);
    if (action == kRead) return values.store(at[0], fits ? x.load(place) : T{});
    Piece *const own = static_cast<Piece*>(values.data), *const indexed = static_cast<Piece*>(x.data);
    if (action == kReadPieces) return void(own[at[0]] = fits ? indexed[place] : Piece{});
    if (!fits) return;
    if (action == kWritePieces) return void(indexed[place] = own[at[0]]);
    const T value = values.load(at[0]);
    action == kWrite ? x.store(place, value) : combine(action, x.address(place), value);
  }
};
EXPORT(indexed, Indexed, FLOATS, Long, COMPLEXES)

// The coordinates of the elements that are not zero.
template <class T>
struct Coordinates : Items {
  // How many such elements there are, up to and including each.
  const T* ranks;
  T* rows;
  Layout x;

  DEVICE void operator()(Long item) const {
    const Long row = item ? ranks[item - 1] : 0;
    if (ranks[item] == row) return;
#pragma unroll
    for (int dim = kMaxRank - 1; dim >= 0; --dim) {
      if (dim < x.rank) rows[row * x.rank + dim] = peel(item, x.size[dim]);
    }
  }
};
EXPORT(coordinates, Coordinates, Long)

// `arange` in whole numbers.
template <class T>
struct Range : Items {
  Array<T> out;
  Long start, step;

  // Unsigned, since the product may overflow where the sum does not.
  DEVICE void operator()(Long item) const {
    out.store(out.offset(item), Long(size_t(start) + size_t(item) * size_t(step)));
  }
};
EXPORT(range, Range, Long)
