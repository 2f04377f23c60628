// A program of named cases, written for CUDA. It runs the one that its argument names, or all.
#pragma once

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

inline std::map<std::string, void (*)()> cases;

#define CASE(name)                                            \
  void case_##name();                                         \
  const bool has_##name = (cases[#name] = case_##name, true); \
  void case_##name()

// For the host and for kernels.
#define EXPECT(...) ((__VA_ARGS__) ? void() : report(__LINE__, #__VA_ARGS__))
__host__ __device__ inline void report(int line, const char* condition) {
  printf("line %d: not true: %s\n", line, condition);
}

constexpr unsigned kAll = 0xffffffff;

template <class T>
struct Buffer {
  T* data;
  size_t size;

  explicit Buffer(const std::vector<T>& values) : size(values.size()) {
    cudaMalloc(&data, size * sizeof(T));
    cudaMemcpy(data, values.data(), size * sizeof(T), cudaMemcpyHostToDevice);
  }
  explicit Buffer(size_t size) : Buffer(std::vector<T>(size)) {}
  operator T*() const { return data; }

  std::vector<T> read() const {
    std::vector<T> values(size);
    cudaMemcpy(values.data(), data, size * sizeof(T), cudaMemcpyDeviceToHost);
    return values;
  }
  bool holds(const std::vector<T>& values) const { return read() == values; }
};

template <class Body>
__global__ void run_body(Body body, int* finished) {
  body();
  atomicAdd(finished, 1);
}

// Runs one block, and checks that each of its threads came back from `body`.
template <class Body>
void in_block(dim3 block, Body body) {
  Buffer<int> finished(1);
  run_body<<<1, block>>>(body, finished);
  EXPECT(finished.holds({int(block.x * block.y * block.z)}));
}

int main(int count, char** arguments) {
  if (count > 1) cases.at(arguments[1])();
  for (auto each = cases.begin(); count == 1 && each != cases.end(); ++each) each->second();
  const cudaError_t launch = cudaGetLastError(), run = cudaDeviceSynchronize();
  puts(cudaGetErrorString(launch ? launch : run));
}
