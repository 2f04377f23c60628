// The CTC loss (Graves and others, 2006), in logarithms. A state is a label of the target, or a blank between
// two. It computes in double, since the gradient is a small difference of large logarithms.
#include "launch.muh"
#include "real.muh"

template <class T>
struct Alignment {
  // By time, item and class.
  Array<T> scores;
  // All targets in one row. For each item, `lengths` has its target's start, its length, and its time steps.
  Array<Long> targets, lengths;
  Long blank;

  DEVICE Long states(Long item) const { return 2 * lengths(1, item) + 1; }
  DEVICE Long steps(Long item) const { return lengths(2, item); }
  DEVICE Long given(Long item, Long state) const {
    return state % 2 ? targets(lengths(0, item) + state / 2) : blank;
  }
  DEVICE Long label(Long item, Long state) const {
    return clamped(given(item, state), 0LL, scores.size[2] - 1);
  }
};

// The sums over all paths that reach each state, from the start or from the end.
template <class T>
struct Paths : Blocks {
  Alignment<T> of;
  Long from_end;
  Check check;
  Array<T> sums, losses;

  DEVICE void operator()(Long item) const {
    const Long states = of.states(item), steps = of.steps(item), way = from_end ? -1 : 1;
    for (Long step = 0; step < steps; ++step) {
      const Long time = from_end ? steps - 1 - step : step;
      for (Long place = threadIdx.x; place < states; place += blockDim.x) {
        const Long state = from_end ? states - 1 - place : place, label = of.label(item, state);
        if (label != of.given(item, state)) check.fail(of.scores.size[2]);
        T sum = step > 0 ? sums(item, time - way, state) : place < 2 ? 0 : -INFINITY;
        if (step > 0 && place > 0) sum = log_add_exp(sum, sums(item, time - way, state - way));
        if (step > 0 && place > 1 && of.label(item, state - 2 * way) != label)
          sum = log_add_exp(sum, sums(item, time - way, state - 2 * way));
        sums.store(sums.offset(item, time, state), sum + of.scores(time, item, label));
      }
      __syncthreads();
    }
    if (!losses.data || threadIdx.x > 0) return;
    T total = steps > 0 ? sums(item, steps - 1, states - 1) : states == 1 ? 0 : -INFINITY;
    if (steps > 0 && states > 1) total = log_add_exp(total, sums(item, steps - 1, states - 2));
    losses.store(item, -total);
  }
};
EXPORT(paths, Paths, double)

// Subtracts from the probabilities each state's share of all paths. One thread has a whole time step of an
// item, so that the order of its sums is fixed.
template <class T>
struct Shares : Items {
  Alignment<T> of;
  Array<T> gradient, forward, backward, losses;

  DEVICE void operator()(Long time) const {
    const Long item = peel(time, gradient.size[1]);
    for (Long state = 0; time < of.steps(item) && state < of.states(item); ++state) {
      const Long label = of.label(item, state);
      const T paths = forward(item, time, state) + backward(item, time, state);
      const Long place = gradient.offset(time, item, label);
      gradient.store(place, gradient.load(place) - exp(paths + losses(item) - of.scores(time, item, label)));
    }
  }
};
EXPORT(shares, Shares, double)
