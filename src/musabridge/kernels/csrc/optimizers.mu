// The fused optimizers. List 0 has the parameters, list 1 their gradients, and the others the states.
#include "lists.muh"

struct Descent {
  // Each of the three is null where it is not given as a tensor.
  const float *given_rate, *scale, *found_infinity;
  double rate, decay;
  Long maximizes;
};

template <class T>
struct Optimizer {
  T rate, decay, scale;
  bool maximizes;

  DEVICE bool take(const Descent& descent) {
    rate = descent.given_rate ? T(*descent.given_rate) : T(descent.rate);
    decay = T(descent.decay), scale = descent.scale ? *descent.scale : 1, maximizes = descent.maximizes;
    return !descent.found_infinity || *descent.found_infinity == 0;
  }

  // Unscales the stored gradient, and gives the one to step against.
  DEVICE T slope(T parameter, T& gradient, bool adds_decay = true) const {
    gradient /= scale;
    const T slope = maximizes ? -gradient : gradient;
    return adds_decay && decay != 0 ? slope + decay * parameter : slope;
  }

  DEVICE void end() const {}
};

template <class T>
struct Adam : Optimizer<T> {
  static constexpr int kLists = 5;
  struct Settings {
    Descent descent;
    double beta1, beta2, epsilon;
    Long is_decoupled, keeps_peak;
  } settings;
  T beta1, beta2, rest1, rest2, epsilon, step, root;

  DEVICE bool begin(Member<T> member) {
    if (!this->take(settings.descent)) return false;
    beta1 = T(settings.beta1), beta2 = T(settings.beta2), epsilon = T(settings.epsilon);
    rest1 = T(1 - settings.beta1), rest2 = T(1 - settings.beta2);
    // 1 - beta^count, without a power in double, which some cards are slow at.
    step = this->rate / -expm1(*member.count * log1p(-rest1)),
    root = sqrt(-expm1(*member.count * log1p(-rest2)));
    return true;
  }

  DEVICE void operator()(T (&values)[kLists]) const {
    T &parameter = values[0], &mean = values[2], &square = values[3], &peak = values[4];
    const T slope = this->slope(parameter, values[1], !settings.is_decoupled);
    if (settings.is_decoupled && this->decay != 0) parameter -= this->rate * this->decay * parameter;
    mean = beta1 * mean + rest1 * slope, square = beta2 * square + rest2 * slope * slope;
    peak = settings.keeps_peak ? maximum(peak, square) : square;
    parameter -= step * mean / (sqrt(peak) / root + epsilon);
  }
};
EXPORT_STEP(adam, Adam)

template <class T>
struct Sgd : Optimizer<T> {
  static constexpr int kLists = 3;
  struct Settings {
    Descent descent;
    double momentum, undampened;
    Long has_velocity, is_first, is_nesterov;
  } settings;
  T momentum, undampened;

  DEVICE bool begin(Member<T>) {
    momentum = T(settings.momentum), undampened = T(settings.undampened);
    return this->take(settings.descent);
  }

  DEVICE void operator()(T (&values)[kLists]) const {
    T slope = this->slope(values[0], values[1]), &velocity = values[2];
    if (settings.has_velocity) {
      velocity = settings.is_first ? slope : momentum * velocity + undampened * slope;
      slope = settings.is_nesterov ? slope + momentum * velocity : velocity;
    }
    values[0] -= this->rate * slope;
  }
};
EXPORT_STEP(sgd, Sgd)

template <class T>
struct Adagrad : Optimizer<T> {
  static constexpr int kLists = 3;
  struct Settings {
    Descent descent;
    double slowing, epsilon;
  } settings;
  T epsilon;

  DEVICE bool begin(Member<T> member) {
    const bool steps = this->take(settings.descent);
    this->rate /= 1 + (*member.count - 1) * T(settings.slowing), epsilon = T(settings.epsilon);
    return steps;
  }

  DEVICE void operator()(T (&values)[kLists]) const {
    const T slope = this->slope(values[0], values[1]);
    values[2] += slope * slope;
    values[0] -= this->rate * slope / (sqrt(values[2]) + epsilon);
  }
};
EXPORT_STEP(adagrad, Adagrad)
