// LU, Cholesky and QR, and the solves that use them, for whole batches of small matrices. They follow
// LAPACK's conventions for pivots, reflectors and `info`, as torch's results do.
#include "complex.muh"
#include "launch.muh"

// So that one text serves real and complex matrices.
template <class T>
struct Scalar {
  using R = T;
  static DEVICE T of(R re) { return re; }
  static DEVICE R re(T x) { return x; }
  static DEVICE R im(T) { return 0; }
  static DEVICE T conj(T x) { return x; }
};

template <class Real>
struct Scalar<Complex<Real>> {
  using R = Real;
  static DEVICE Complex<R> of(R re) { return {re, 0}; }
  static DEVICE R re(Complex<R> x) { return x.re; }
  static DEVICE R im(Complex<R> x) { return x.im; }
  static DEVICE Complex<R> conj(Complex<R> x) { return conjugate(x); }
};

template <class T>
struct Matrices : Array<T> {
  DEVICE T& at(Long batch, Long row, Long column = 0) const {
    return *this->address(this->offset(batch, row, column));
  }
  DEVICE Long rows() const { return this->size[1]; }
  DEVICE Long columns() const { return this->size[2]; }
};

#define FOR_THREADS(index, begin, end) \
  for (Long index = (begin) + threadIdx.x; index < (end); index += blockDim.x)

template <class T>
struct Lu : Blocks {
  using S = Scalar<T>;
  Long pivots_rows;
  Matrices<T> a;
  Matrices<int> pivots, info;

  DEVICE typename S::R size(T x) const { return fabs(S::re(x)) + fabs(S::im(x)); }

  DEVICE void operator()(Long b) const {
    int singular = 0;
    for (Long k = 0; k < lesser(a.rows(), a.columns()); ++k) {
      Long best = k;
      for (Long i = k + 1; pivots_rows && i < a.rows(); ++i)
        best = size(a.at(b, i, k)) > size(a.at(b, best, k)) ? i : best;
      const T pivot = a.at(b, best, k);
      __syncthreads();
      FOR_THREADS(j, 0, a.columns()) {
        const T kept = a.at(b, k, j);
        a.at(b, k, j) = a.at(b, best, j), a.at(b, best, j) = kept;
      }
      if (threadIdx.x == 0) pivots.at(b, k) = int(best + 1);
      if (size(pivot) == 0 && !singular) singular = int(k + 1);
      __syncthreads();
      FOR_THREADS(i, k + 1, a.rows()) {
        const T factor = a.at(b, i, k) = size(pivot) == 0 ? a.at(b, i, k) : a.at(b, i, k) / pivot;
        for (Long j = k + 1; j < a.columns(); ++j) a.at(b, i, j) = a.at(b, i, j) - factor * a.at(b, k, j);
      }
      __syncthreads();
    }
    if (threadIdx.x == 0) info.at(b, 0) = singular;
  }
};
EXPORT(lu, Lu, FLOATS, COMPLEXES)

// In the lower triangle.
template <class T>
struct Cholesky : Blocks {
  using S = Scalar<T>;
  Matrices<T> a;
  Matrices<int> info;

  DEVICE void operator()(Long b) const {
    Long k = 0;
    for (; k < a.rows(); ++k) {
      FOR_THREADS(i, k, a.rows()) {
        for (Long j = 0; j < k; ++j) a.at(b, i, k) = a.at(b, i, k) - a.at(b, i, j) * S::conj(a.at(b, k, j));
      }
      __syncthreads();
      const auto square = S::re(a.at(b, k, k));
      if (!(square > 0)) break;
      __syncthreads();
      FOR_THREADS(i, k, a.rows())
      a.at(b, i, k) = i == k ? S::of(sqrt(square)) : a.at(b, i, k) / S::of(sqrt(square));
      __syncthreads();
    }
    if (threadIdx.x == 0) info.at(b, 0) = k < a.rows() ? int(k + 1) : 0;
  }
};
EXPORT(cholesky, Cholesky, FLOATS, COMPLEXES)

// Multiplies a column of `c` by 1 - tau v v^H. Column `k` of `a` holds v below its first element, which is 1.
template <class T>
DEVICE void reflect(const Matrices<T>& a, Long b, Long k, T tau, const Matrices<T>& c, Long column) {
  T dot = c.at(b, k, column);
  for (Long i = k + 1; i < a.rows(); ++i) dot = dot + Scalar<T>::conj(a.at(b, i, k)) * c.at(b, i, column);
  dot = dot * tau;
  c.at(b, k, column) = c.at(b, k, column) - dot;
  for (Long i = k + 1; i < a.rows(); ++i) c.at(b, i, column) = c.at(b, i, column) - dot * a.at(b, i, k);
}

template <class T>
struct Qr : Blocks {
  using S = Scalar<T>;
  Matrices<T> a, taus;

  DEVICE void operator()(Long b) const {
    for (Long k = 0; k < lesser(a.rows(), a.columns()); ++k) {
      const T head = a.at(b, k, k);
      typename S::R rest = fabs(S::im(head));
      for (Long i = k + 1; i < a.rows(); ++i)
        rest = hypot(rest, hypot(S::re(a.at(b, i, k)), S::im(a.at(b, i, k))));
      const T beta = rest == 0 ? head : S::of(-copysign(hypot(S::re(head), rest), S::re(head)));
      const T tau = rest == 0 ? T{} : (beta - head) / beta;
      __syncthreads();
      if (threadIdx.x == 0) taus.at(b, k) = tau, a.at(b, k, k) = beta;
      if (rest == 0) continue;
      FOR_THREADS(i, k + 1, a.rows()) a.at(b, i, k) = a.at(b, i, k) / (head - beta);
      __syncthreads();
      FOR_THREADS(j, k + 1, a.columns()) reflect(a, b, k, S::conj(tau), a, j);
      __syncthreads();
    }
  }
};
EXPORT(qr, Qr, FLOATS, COMPLEXES)

// Multiplies `c` by Q or its adjoint. An item is a column.
template <class T>
struct Reflect : Items {
  Long adjoint;
  Matrices<T> a, taus, c;

  DEVICE void operator()(Long b) const {
    const Long column = peel(b, c.columns()), count = taus.rows();
    for (Long step = 0; step < count; ++step) {
      const Long k = adjoint ? step : count - 1 - step;
      reflect(a, b, k, adjoint ? Scalar<T>::conj(taus.at(b, k)) : taus.at(b, k), c, column);
    }
  }
};
EXPORT(reflect, Reflect, FLOATS, COMPLEXES)

// Overwrites `x` with the solution of a triangular system. An item is a column.
template <class T>
struct Substitute : Items {
  Long upper, has_unit_diagonal;
  Matrices<T> a, x;

  DEVICE void operator()(Long b) const {
    const Long column = peel(b, x.columns()), n = x.rows();
    for (Long step = 0; step < n; ++step) {
      const Long i = upper ? n - 1 - step : step;
      T rest = x.at(b, i, column);
      for (Long j = upper ? i + 1 : 0; j < (upper ? n : i); ++j)
        rest = rest - a.at(b, i, j) * x.at(b, j, column);
      x.at(b, i, column) = has_unit_diagonal ? rest : rest / a.at(b, i, i);
    }
  }
};
EXPORT(substitute, Substitute, FLOATS, COMPLEXES)

// The order of the rows after the pivots' swaps.
template <class T>
struct Permute : Items {
  Check check;
  Matrices<int> pivots;
  Matrices<T> order;

  DEVICE void operator()(Long b) const {
    for (Long i = 0; i < order.rows(); ++i) order.at(b, i) = i;
    for (Long i = 0; i < pivots.rows(); ++i) {
      const Long other = pivots.at(b, i) - 1, kept = order.at(b, i);
      if (other < 0 || other >= order.rows()) return check.fail(order.rows());
      order.at(b, i) = order.at(b, other), order.at(b, other) = kept;
    }
  }
};
EXPORT(permute, Permute, Long)
