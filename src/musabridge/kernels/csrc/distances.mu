// Distances between the rows of two matrices, in the norm of any order, and their gradient.
#include "launch.muh"

// An item is a pair of rows.
template <class T>
struct Distances : Items {
  double order;
  Array<T> out, a, b;

  DEVICE void operator()(Long batch) const {
    const Long j = peel(batch, out.size[2]), i = peel(batch, out.size[1]);
    const T p = T(order);
    T total = 0;
    for (Long k = 0; k < a.size[2]; ++k) {
      const T gap = fabs(a(batch, i, k) - b(batch, j, k));
      if (is_infinite(p))
        total = gap > total ? gap : total;
      else
        total += p == 2 ? gap * gap : p == 1 ? gap : p == 0 ? minimum(ceil(gap), T(1)) : pow(gap, p);
    }
    out.store(out.offset(batch, i, j), p == 2                               ? sqrt(total)
                                       : p == 0 || p == 1 || is_infinite(p) ? total
                                                                            : pow(total, 1 / p));
  }
};
EXPORT(distances, Distances, FLOATS)

// An item is an element of `a`.
template <class T>
struct Gradient : Items {
  double order;
  Array<T> d_a, gradient, distances, a, b;

  DEVICE T slope(T gap, T distance) const {
    const T p = T(order), sign = T((gap > 0) - (gap < 0));
    if (p == 1 || is_infinite(p)) return p == 1 || fabs(gap) == distance ? sign : 0;
    if (p == 0 || distance == 0 || gap == 0) return 0;
    return p == 2 ? gap / distance : sign * pow(fabs(gap) / distance, p - 1);
  }

  DEVICE void operator()(Long batch) const {
    const Long k = peel(batch, a.size[2]), i = peel(batch, a.size[1]);
    T total = 0;
    for (Long j = 0; j < b.size[1]; ++j)
      total += gradient(batch, i, j) * slope(a(batch, i, k) - b(batch, j, k), distances(batch, i, j));
    d_a.store(d_a.offset(batch, i, k), total);
  }
};
EXPORT(gradient, Gradient, FLOATS)
