// Launches, memory spaces, and the two meanings of a source.
#include <cuda_pipeline.h>

#include "cases.h"

#if __CUDA_ARCH__ >= 800
#include <cuda_bf16.h>
#endif

namespace outer {
template <class T, int Add = 0, bool Twice = false>
static __global__ void put(T* out, T value = 7) {
  *out = (value + Add) * (Twice ? 2 : 1);
}
__global__ void overloaded(int* out, int) { *out = 1; }
__global__ void overloaded(int* out, float) { *out = 2; }
}  // namespace outer

struct Pair {
  int a, b;
};
extern "C" __global__ void converted(int* out, const int* absent, short narrowed, Pair pair) {
  *out = !absent + narrowed + pair.b;
}
template <class... Values>
void __global__ __launch_bounds__(64, 2) summed(int* out, Values... values) {
  *out = (values + ...);
}

struct Three {
  static constexpr int value = 3;
};
template <class Tag>
__global__ void tagged(int* out, Tag tag) {
  constexpr int value = tag.value;
  if constexpr (tag.value == 3) *out = value;
}

CASE(parameters_in_constant_expressions) {
  Buffer<int> out(1);
  tagged<<<1, 1>>>(out.data, Three());
  EXPECT(out.holds({3}));
}

#define LAUNCH(kernel, ...) kernel<<<1, 1>>>(__VA_ARGS__)

CASE(launch_syntax) {
  Buffer<int> out(15);
  int* at = out;
  outer::put<<<1, 1>>>(at++);
  LAUNCH((outer::put<int, 2>), at++, 1);
  outer::overloaded<<<1, 1>>>(at++, 1.f);
  // clang-format off
  ::outer::put<int, (3 > 2), 1 << 0><<<dim3(1, 1), 4 >> 2, 0, nullptr>>>(at++, 1);
  if (at) outer::overloaded << < 1,  // A comment with <<< in it.
                                 1 >> > (at++, '>');
  else outer::overloaded<<<1, 1>>>(at++, 1.f);
  // clang-format on
  converted<<<1, 1>>>(at++, 0, 2.9, {5, 10});
  summed<<<1, 1>>>(at++, 1, 2, 3);
  auto pointer = &outer::put<int, 10>;
  decltype(pointer) table[] = {outer::put<int, 20>};
  if (pointer) (*pointer)<<<1, 1>>>(at++, 1);
  table[0]<<<1, 1>>>(at++, 1);
  at ? pointer<<<1, 1>>>(at++, 2) : table[0]<<<1, 1>>>(at++, 2);
  [&] { return pointer<<<1, 1>>>(at++, 3); }();
  int value = 4;
  void* arguments[] = {&at, &value};
  cudaLaunchKernel((void*)pointer, 1, 1, arguments, 0, nullptr);
  cudaLaunchConfig_t config = {};
  cudaLaunchKernelEx(&config, pointer, ++at, 5);
  outer::put<<<1, 1>>>(++at, __LINE__);
  outer::put<<<1, 1>>>(++at, int(sizeof "<<<1, 1>>>" + sizeof R"(" __global__ <<<)"));
  EXPECT(out.holds({7, 3, 2, 4, 1, 13, 6, 11, 21, 12, 13, 14, 15, __LINE__ - 2, 28}));
}

__global__ void number_threads(int* out, int step) {
  const int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  const int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  const int index = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out += index, step += index;
  if (index % 7 == 3) return;
  if (block % 2) __syncthreads();
  *out += step + (thread != threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z));
}

CASE(each_thread_of_a_3d_grid_runs_once_with_its_own_parameters) {
  std::vector<int> expected(37 * 11 * 5 * 5 * 3 * 7);
  for (size_t n = 0; n < expected.size(); ++n) expected[n] = n % 7 == 3 ? 0 : n + 1;
  Buffer<int> out(expected.size());
  number_threads<<<dim3(37, 11, 5), dim3(5, 3, 7)>>>(out, 1);
  EXPECT(out.holds(expected));
}

extern __shared__ int everywhere[];
template <class T>
__device__ T* shared_as() {
  extern __shared__ __align__(sizeof(T)) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}

template <class T>
__global__ void reverse(T* data) {
  extern __shared__ float rows[][4];
  __shared__ alignas(64) T first, copy[128];
  static __shared__ int count;
  T* dynamic = shared_as<T>();
  const int own = blockIdx.x * 128 + threadIdx.x;
  [=] { dynamic[threadIdx.x] = copy[threadIdx.x] = data[own]; }();
  if (threadIdx.x == 127) first = data[own], count = 128;
  __syncthreads();
  EXPECT((void*)dynamic == rows && (void*)everywhere == rows && size_t(&first) % 64 == 0);
  EXPECT(__cvta_shared_to_generic(unsigned(__cvta_generic_to_shared(copy)) + sizeof(T)) == copy + 1);
  data[own] = dynamic[count - 1 - threadIdx.x] + copy[127] - first;
}

CASE(shared_memory) {
  std::vector<double> values(128 * 50), expected(values);
  for (size_t n = 0; n < values.size(); ++n) values[n] = n, expected[n] = n ^ 127;
  Buffer<double> data(values);
  reverse<double><<<50, 128, 1024>>>(data);
  EXPECT(data.holds(expected));
}

CASE(more_shared_memory_on_request) {
  Buffer<float> data(128);
  int blocks = -1, threads = -1;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, reverse<float>, 128, 64 << 10);
  EXPECT(blocks == 0);
  cudaFuncSetAttribute(reverse<float>, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, reverse<float>, 128, 64 << 10);
  EXPECT(blocks > 0);
  reverse<float><<<1, 128, 64 << 10>>>(data);
  cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, summed<int>);
  EXPECT(blocks > 0 && threads == 64);
}

__constant__ float weights[4] = {1, 2};
static __device__ int calls;
__device__ __constant__ Pair pair;
struct Indirect {
  float** rows;
};

__global__ void weigh(Indirect to) {
  to.rows[0][threadIdx.x] = weights[threadIdx.x] + pair.b + 0 * atomicAdd(&calls, 1);
}

CASE(symbols_and_pointers_in_device_memory) {
  Buffer<float> out(4);
  Buffer<float*> rows(std::vector<float*>{out.data});
  const float later[] = {3, 4};
  const Pair values{0, 10};
  cudaMemcpyToSymbol(weights, later, sizeof later, 8);
  cudaMemcpyToSymbolAsync(pair, &values, sizeof values);
  weigh<<<1, 4>>>({rows});
  int count = 0;
  cudaMemcpyFromSymbol(&count, calls, sizeof count);
  EXPECT(out.holds({11, 12, 13, 14}) && count == 4);
  void* address;
  cudaGetSymbolAddress(&address, calls);
  cudaMemset(address, 0, 4);
  cudaMemcpyFromSymbol(&count, calls, sizeof count);
  EXPECT(count == 0 && cudaMemcpyToSymbol(weights, later, sizeof later, 12) == cudaErrorInvalidValue);
  cudaGetLastError();
}

__host__ __device__ __noinline__ int side() {
#ifdef __CUDA_ARCH__
  return 2;
#else
  return 1;
#endif
}

#if __CUDA_ARCH__ >= 800
constexpr int kLanes = 32;
__device__ float through_bf16(float x) { return __bfloat162float(__float2bfloat16(x)); }
#define ON_DEVICE 1
#else
constexpr int kLanes = 1;
__device__ float through_bf16(float) { return 0; }
#define ON_DEVICE 0
#endif

constexpr int kTwice = 2 * kLanes;
__constant__ int by_lane[kLanes];

#ifdef __CUDA_ARCH__
#define EITHER __host__ __device__
#else
#define EITHER inline
__device__ float through_bf16(int) { return -1; }
#endif
EITHER int twice() { return kTwice; }

template <class T>
struct Probe {
  int base, more;
  __host__ __device__ Probe() : base{10}, more{0} { more = ON_DEVICE; }
  __device__ int lanes() const { return kLanes * more; }
};

__global__ void probe(int* out) {
  out[0] = side(), out[1] = Probe<int>().lanes(), out[2] = through_bf16(257), out[3] = twice() + *by_lane;
}

CASE(cuda_arch_means_device_code) {
  Buffer<int> out(4);
  const int hundred = 100;
  cudaMemcpyToSymbol(by_lane, &hundred, sizeof hundred);
  probe<<<1, 1>>>(out);
  EXPECT(out.holds({2, 32, 256, 164}) && twice() == 2 && side() == 1 && !ON_DEVICE);
  const auto body = [] __device__() { EXPECT(ON_DEVICE); };
  in_block(1, body);
}

__global__ void wait_for(volatile int* flag) {
  while (!*flag) {
  }
}

CASE(kernels_on_two_streams_overlap) {
  Buffer<int> flag(1);
  cudaStream_t streams[2];
  for (auto& stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  wait_for<<<1, 1, 0, streams[0]>>>(flag);
  EXPECT(cudaStreamQuery(streams[0]) == cudaErrorNotReady);
  outer::put<int><<<1, 1, 0, streams[1]>>>(flag);
}

CASE(asynchronous_allocations_and_copies) {
  const int rows[2][3] = {{1, 2, 3}, {4, 5, 6}};
  int* packed;
  cudaMallocAsync(&packed, 16, nullptr);
  cudaMemcpy2D(packed, 8, rows, 12, 8, 2, cudaMemcpyHostToDevice);
  in_block(1, [packed] __device__() {
    __shared__ int4 four;
    __pipeline_memcpy_async(&four, packed, 16, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    EXPECT(four.y == 2 && four.z == 4 && four.w == 0);
  });
  cudaFreeAsync(packed, nullptr);
}

CASE(translated_ptx) {
  in_block(64, [] __device__() {
    __shared__ unsigned words[64];
    const unsigned base = __cvta_generic_to_shared(words);
    unsigned lane, other;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    asm volatile("st.shared.u32 [%0], %1;" ::"r"(base + 4 * threadIdx.x), "r"(lane));
    asm volatile("bar.sync 0;");
    asm volatile("ld.shared.u32 %0, [%1];" : "=r"(other) : "r"(base + 4 * (63 - threadIdx.x)));
    EXPECT(other == 31 - threadIdx.x % 32);
  });
}
