__device__ int offset = 2;
__device__ int triple(int x) { return 3 * x + offset++; }
