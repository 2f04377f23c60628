// Device code that calls into another file, as `-rdc=true` allows.
#include "cases.h"

extern __device__ int offset;
__device__ int triple(int x);

CASE(across_files) {
  in_block(1, [] __device__() { EXPECT(triple(5) == 17 && offset == 3); });
}
