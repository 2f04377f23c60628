// All steps of a recurrent layer, each a product and a cell. Python would take longer to queue them than they
// run.
#include "blas.muh"
#include "cells.muh"

template <class Cell, bool kBackward>
struct Sequence : Launches {
  struct Step {
    Product product;
    Cell cell;
  };
  Long units;
  // From step to step, each field changes as it does between these two.
  Step first, second;

  const char* operator()(Long steps, musaStream_t stream) const {
    constexpr size_t kWords = sizeof(Step) / sizeof(Long);
    Long words[kWords], change[kWords];
    memcpy(words, &first, sizeof words), memcpy(change, &second, sizeof words);
    for (size_t at = 0; at < kWords; ++at) change[at] -= words[at];
    Outcome succeeds;
    const mublasHandle_t handle = blas_handle(stream, succeeds);
    for (Step step; steps > 0 && !succeeds.error(); --steps) {
      memcpy(static_cast<void*>(&step), words, sizeof words);
      if (!kBackward) succeeds(step.product.run(handle), "muBLAS's product");
      if (const char* error = start(step.cell, units, 1, stream)) return error;
      if (kBackward) succeeds(step.product.run(handle), "muBLAS's product");
      for (size_t at = 0; at < kWords; ++at) words[at] += change[at];
    }
    return succeeds.error();
  }
};

#define EXPORT_SEQUENCE(name, Cell, is_backward)         \
  template <class T>                                     \
  using Cell##Sequence = Sequence<Cell<T>, is_backward>; \
  EXPORT(name, Cell##Sequence, FLOATS)
EXPORT_SEQUENCE(lstm, Lstm, false)
EXPORT_SEQUENCE(lstm_backward, LstmBackward, true)
EXPORT_SEQUENCE(gru, Gru, false)
EXPORT_SEQUENCE(gru_backward, GruBackward, true)
