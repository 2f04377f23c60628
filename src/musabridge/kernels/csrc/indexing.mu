// Reads and writes through up to four checked indices: advanced indexing, scatters and their reductions.
#include "atomics.muh"
#include "launch.muh"
#include "strides.muh"

enum Action : Long { kRead, kWrite, kAdd, kMultiply, kMaximum, kMinimum };

struct Index {
  Array<Long> positions;
  // Of the dimension that it selects in.
  Long size, stride;
};

template <class T>
DEVICE void combine(Action action, T* place, T x) {
  if (action == kAdd) return add_to(place, x);
  update(place, [=](T old) { return action == kMultiply ? old * x : action == kMaximum ? maximum(old, x) : minimum(old, x); });
}

template <class R>
DEVICE void combine(Action, Complex<R>* place, Complex<R> x) { add_to(place, x); }

template <class T>
struct Indexed : Items {
  Action action;
  Long counts_from_end;
  Check check;
  // `x` has the shape of `values`, with strides of 0 where the indices select.
  Array<T> values, x;
  Index a, b, c, d;

  void prepare() { align({&values, &x, &a.positions, &b.positions, &c.positions, &d.positions}, false); }

  DEVICE bool follow(const Index& index, Long at, Long& offset) const {
    if (!index.positions.data) return true;
    Long position = index.positions.load(at);
    if (position < 0 && counts_from_end) position += index.size;
    if (position < 0 || position >= index.size) return check.fail(index.size), false;
    return offset += position * index.stride, true;
  }

  DEVICE void operator()(Long item) const {
    Long at[6] = {};
    find_offsets(at, item, values, x, a.positions, b.positions, c.positions, d.positions);
    Long& place = at[1];
    const bool fits = follow(a, at[2], place) && follow(b, at[3], place) && follow(c, at[4], place) && follow(d, at[5], place);
    if (action == kRead) return values.store(at[0], fits ? x.load(place) : T{});
    if (!fits) return;
    const T value = values.load(at[0]);
    action == kWrite ? x.store(place, value) : combine(action, x.address(place), value);
  }
};
EXPORT(indexed, Indexed, FLOATS, Long, COMPLEXES)
