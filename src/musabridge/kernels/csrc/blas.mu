// Products of matrices.
#include "blas.muh"

template <class>
struct Multiply : Launches {
  Product product;
  // On the host. If given, it gets muBLAS's status, and a refusal is no error.
  Long* status;

  const char* operator()(Long, musaStream_t stream) const {
    Outcome succeeds;
    const mublasHandle_t handle = blas_handle(stream, succeeds);
    if (succeeds.error()) return succeeds.error();
    const int found = product.run(handle);
    status ? void(*status = found) : void(succeeds(found, "muBLAS's product"));
    return succeeds.error();
  }
};
EXPORT(multiply, Multiply, FLOATS, COMPLEXES)
