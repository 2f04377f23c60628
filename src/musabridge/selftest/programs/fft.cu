// cuFFT, against the sum that defines the transform.
#include <cufft.h>
#include <cufftXt.h>

#include <complex>

#include "cases.h"

using Complex = std::complex<double>;

template <class T>
std::vector<T> ramp(int count) {
  std::vector<T> values;
  for (int n = 0; n < count; ++n) values.push_back(n * n % 7 - 2 + n / 8.0);
  return values;
}

// One frequency of a grid, whose element `at` gives by its row-major number.
template <class At>
Complex frequency(const std::vector<int>& sizes, int wanted, int sign, At at) {
  int count = 1;
  for (int size : sizes) count *= size;
  Complex sum = 0;
  for (int number = 0; number < count; ++number) {
    double turns = 0;
    for (int dim = sizes.size(), a = number, b = wanted; dim-- > 0; a /= sizes[dim], b /= sizes[dim])
      turns += double(a % sizes[dim]) * (b % sizes[dim]) / sizes[dim];
    sum += Complex(at(number)) * std::polar(1.0, sign * 2 * M_PI * turns);
  }
  return sum;
}

bool near(Complex found, Complex expected, double tolerance = 1e-3) {
  return abs(found - expected) < tolerance;
}

CASE(batches_in_place) {
  const auto x = ramp<float>(2 * 2 * 21);
  const auto* given = reinterpret_cast<const std::complex<float>*>(x.data());
  const Buffer<float> data(x);
  cufftHandle plan;
  EXPECT(!cufftPlan1d(&plan, 21, CUFFT_C2C, 2));
  EXPECT(!cufftExecC2C(plan, (cufftComplex*)data.data, (cufftComplex*)data.data, CUFFT_INVERSE));
  const auto y = data.read();
  for (int n = 0; n < 42; ++n)
    EXPECT(near({y[2 * n], y[2 * n + 1]},
                frequency({21}, n % 21, 1, [&](int at) { return given[n / 21 * 21 + at]; })));
  EXPECT(!cufftDestroy(plan));
}

CASE(real_volume_and_back) {
  const auto x = ramp<double>(3 * 4 * 5);
  const Buffer<double> values(x), back(x.size());
  const Buffer<cufftDoubleComplex> spectrum(3 * 4 * 3);
  cufftHandle forward, inverse;
  EXPECT(!cufftPlan3d(&forward, 3, 4, 5, CUFFT_D2Z) && !cufftPlan3d(&inverse, 3, 4, 5, CUFFT_Z2D));
  EXPECT(!cufftExecD2Z(forward, values, spectrum));
  const auto y = spectrum.read();
  for (int n = 0; n < 36; ++n)
    EXPECT(near({y[n].x, y[n].y}, frequency({3, 4, 5}, n / 3 * 5 + n % 3, -1, [&](int at) { return x[at]; }),
                1e-9));
  EXPECT(!cufftExecZ2D(inverse, spectrum, back));
  const auto scaled = back.read();
  for (int n = 0; n < 60; ++n) EXPECT(near(scaled[n], 60 * x[n], 1e-9));
}

// Each row of six values is padded to hold four complex ones.
CASE(real_image_in_place) {
  const auto x = ramp<float>(3 * 8);
  const Buffer<float> data(x);
  cufftHandle plan;
  EXPECT(!cufftPlan2d(&plan, 3, 6, CUFFT_R2C) && !cufftExecR2C(plan, data, (cufftComplex*)data.data));
  const auto y = data.read();
  for (int n = 0; n < 12; ++n)
    EXPECT(near({y[2 * n], y[2 * n + 1]},
                frequency({3, 6}, n / 4 * 6 + n % 4, -1, [&](int at) { return x[at / 6 * 8 + at % 6]; })));
}

// The three columns of a matrix, through both interfaces.
CASE(strides) {
  const auto x = ramp<float>(8 * 3);
  const Buffer<float> values(x);
  const Buffer<cufftComplex> first(3 * 6), second(3 * 6);
  int size = 8, room = 6;
  long long long_size = 8, long_room = 6;
  size_t work_bytes;
  cufftHandle plan, general;
  EXPECT(!cufftPlanMany(&plan, 1, &size, &size, 3, 1, &room, 1, 6, CUFFT_R2C, 3) &&
         !cufftExecR2C(plan, values, first));
  EXPECT(!cufftCreate(&general) && !cufftSetStream(general, nullptr));
  EXPECT(!cufftXtMakePlanMany(general, 1, &long_size, &long_size, 3, 1, CUDA_R_32F, &long_room, 1, 6,
                              CUDA_C_32F, 3, &work_bytes, CUDA_C_32F));
  EXPECT(!cufftXtExec(general, values, second, CUFFT_FORWARD));
  for (const auto& y : {first.read(), second.read()}) {
    for (int n = 0; n < 18; ++n)
      EXPECT(near({y[n].x, y[n].y},
                  n % 6 == 5 ? 0 : frequency({8}, n % 6, -1, [&](int at) { return x[3 * at + n / 6]; })));
  }
}
