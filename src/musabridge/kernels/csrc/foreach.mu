// The `_foreach` operators, and GradScaler's unscaling.
#include "lists.muh"

enum Formula : Long {
  kCopy,
  kZero,
  kNeg,
  kAbs,
  kSign,
  kSqrt,
  kReciprocal,
  kAdd,
  kMul,
  kDiv,
  kMinimum,
  kMaximum,
  kAddMul,
  kAddDiv,
  kLerp,
  kUnscale
};

// Lists 1 to 3 are the operands, and list 0 the result.
template <class T>
struct Arithmetic {
  static constexpr int kLists = 4;
  struct Settings {
    Formula formula;
    // Which operand, if any, is the tensor's number, or else this one on the device. The number is then
    // `alpha`.
    Long numbered;
    Array<T> on_device;
    float* found_infinity;
  } settings;
  T number, alpha;

  DEVICE bool begin(Member<T> member) {
    const bool is_given = settings.on_device.data;
    number = is_given ? settings.on_device.load(0) : member.number;
    alpha = is_given || !settings.numbered ? member.number : 1;
    return true;
  }

  DEVICE void operator()(T (&values)[kLists]) const {
    values[0] = result(values[1], settings.numbered == 2 ? number : values[2],
                       settings.numbered == 3 ? number : values[3]);
  }

  DEVICE T result(T a, T b, T c) const {
    // clang-format off
    switch (settings.formula) {
      case kCopy: return a;
      case kZero: return 0;
      case kNeg: return -a;
      case kAbs: return fabs(a);
      case kSign: return T((a > 0) - (a < 0));
      case kSqrt: return sqrt(a);
      case kReciprocal: return 1 / a;
      case kAdd: return a + alpha * b;
      case kMul: return a * b;
      case kDiv: return a / b;
      case kMinimum: return minimum(a, b);
      case kMaximum: return maximum(a, b);
      case kAddMul: return a + alpha * (b * c);
      case kAddDiv: return a + alpha * (b / c);
      case kLerp: return fabs(c) < T(0.5) ? a + c * (b - a) : b - (b - a) * (1 - c);
      case kUnscale: break;
    }
    // clang-format on
    if (!is_finite(a)) *settings.found_infinity = 1;
    return a * b;
  }

  DEVICE void end() const {}
};
EXPORT_STEP(arithmetic, Arithmetic)

// The order is 1, 2 or infinite.
template <class T>
DEVICE T joined(double order, T a, T b) {
  return order > 2 ? maximum(a, b) : a + b;
}

// Leaves one part of a norm for each block.
template <class T>
struct NormParts {
  static constexpr int kLists = 1;
  struct Settings {
    double order;
    T* parts;
  } settings;
  T total;
  Long block;

  DEVICE bool begin(Member<T> member) { return total = 0, block = member.block, true; }

  DEVICE void operator()(T (&values)[kLists]) {
    total = joined(settings.order, total, settings.order == 2 ? values[0] * values[0] : fabs(values[0]));
  }

  DEVICE void end() const {
    __shared__ T totals[kThreads];
    totals[threadIdx.x] = total;
    for (unsigned half = blockDim.x / 2; half; half /= 2) {
      __syncthreads();
      if (threadIdx.x < half)
        totals[threadIdx.x] = joined(settings.order, totals[threadIdx.x], totals[threadIdx.x + half]);
    }
    if (threadIdx.x == 0) settings.parts[block] = totals[0];
  }
};
EXPORT_STEP(norm_parts, NormParts)

// Joins the parts of each tensor of a batch.
template <class T>
struct Norms : Items {
  double order;
  Array<T> out, parts;
  Long ends[kTensorsAtOnce + 1];

  DEVICE void operator()(Long tensor) const {
    // Kahan's summation, since a large tensor has many parts.
    T total = 0, lost = 0;
    for (Long part = ends[tensor]; part < ends[tensor + 1]; ++part) {
      const T value = parts.load(part) - lost, next = joined(order, total, value);
      lost = order > 2 || !is_finite(next) ? 0 : next - total - value, total = next;
    }
    out.store(tensor, order == 2 ? sqrt(total) : total);
  }
};
EXPORT(norms, Norms, FLOATS)
