// Vector types, narrow floats, maths and bit intrinsics.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <math_constants.h>

#include "cases.h"

static_assert(alignof(float4) == 16 && alignof(short2) == 4 && alignof(uchar4) == 4 && sizeof(float3) == 12);
static_assert(alignof(half2) == 4 && sizeof(__nv_bfloat16) == 2 && sizeof(__nv_fp8x4_e4m3) == 4);

__device__ bool near(double value, double expected) {
  return fabs(value - expected) <= 1e-6 * fabs(expected);
}

CASE(bits) {
  in_block(1, [] __device__() {
    EXPECT(__popc(0xf0f) == 8 && __clz(0) == 32 && __clzll(1) == 63 && __ffs(8) == 4 && __ffsll(0) == 0);
    EXPECT(__brev(6) == 0x60000000 && __fns(0xf0, 0, 2) == 5 && __fns(0xf0, 6, -4) == ~0u);
    EXPECT(__byte_perm(0x33221100, 0x77665544, 0x5173) == 0x55117733);
    EXPECT(__funnelshift_l(0x80000000, 1, 33) == 3 && __funnelshift_rc(1, 2, 99) == 2);
    EXPECT(__mulhi(-2, 1 << 30) == -1 && __umul64hi(1ull << 63, 6) == 3 && __mul24(0xffffff, 5) == -5);
    EXPECT(__dp4a(0x01ff0203, 0x02020202, 1) == 11 && __dp4a(0xffu, 2u, 0u) == 510 && __sad(-2, 3, 1) == 6);
    EXPECT(__vsubss4(0x80107f00, 0x0101ff01) == 0x800f7fff &&
           __vcmpgtu2(0xffff0001, 0x00010002) == 0xffff0000);
    EXPECT(min(-1, 1u) == 1 && max(-1ll, 2ll) == 2 && min(1.f, CUDART_NAN_F) == 1 &&
           max(CUDART_NAN_F, 2.) == 2);
  });
}

CASE(rounding) {
  in_block(1, [] __device__() {
    EXPECT(__float2int_rn(2.5f) == 2 && __float2int_rd(-.5f) == -1 && __float2uint_ru(.1f) == 1);
    EXPECT(__float2int_rz(1e20f) == INT_MAX && __float2uint_rn(-4.f) == 0 &&
           __float2int_rn(CUDART_NAN_F) == 0);
    EXPECT(__fadd_ru(1, 1e-20f) == 1 + 0x1p-23f && __fsub_rd(1, 1e-20f) == 1 - 0x1p-24f &&
           __fadd_rn(1, 1e-20f) == 1);
    EXPECT(__int2float_rz(0x1ffffff) == 0x1fffffe && __double2float_ru(1 + 1e-12) == 1 + 0x1p-23f);
    EXPECT(__half_as_ushort(__float2half_rz(1e6f)) == 0x7bff &&
           __half_as_ushort(__float2half_ru(1e-30f)) == 1);
    EXPECT(__half_as_ushort(__float2half_rd(-1e6f)) == 0xfc00 && __half2int_rd(__float2half(-1.5f)) == -2);
    EXPECT(__bfloat162float(__int2bfloat16_ru(257)) == 258 && __float_as_uint(-2.f) == 0xc0000000);
  });
}

CASE(maths) {
  in_block(1, [] __device__() {
    EXPECT(near(rsqrtf(4), .5) && near(__expf(1), M_E) && near(__powf(2, 5), 32) &&
           near(__fdividef(1, 4), .25));
    EXPECT(sinpif(3) == 0 && cospi(2.5) == 0 && near(sinpi(-1.25), M_SQRT1_2) && near(cospif(1), -1));
    for (double x : {1e-12, -0.3, 0.9, 0.999999}) EXPECT(near(erf(erfinv(x)), x));
    EXPECT(near(erfc(erfcinv(1e-200)), 1e-200) && near(normcdf(normcdfinv(.975)), .975) &&
           near(erfcx(200.), .00282091265));
    EXPECT(__saturatef(7) == 1 && __saturatef(CUDART_NAN_F) == 0 && near(norm3df(2, 3, 6), 7));
    EXPECT(sizeof(exp(1.f)) == 4 && abs(-1.5f) == 1.5f && isinf(CUDART_INF_F));
  });
}

template <class One, class Two>
__device__ void check_arithmetic() {
  const Two a{One(1.5f), One(-3)}, b{One(2), One(CUDART_NAN_F)};
  EXPECT(__low2float(__hfma2(a, b, a)) == 4.5f && __high2float(a * a - a) == 12 && __hisnan((a / b).y));
  EXPECT(__high2float(__hmax2(a, b)) == -3 && __hisnan(__hmax2_nan(a, b).y) && __hlt2_mask(a, b) == 0xffff);
  EXPECT(!__hne(a.y, b.y) && __hneu(a.y, b.y) && a.y != b.y && __hbeq2(a, a) && float(hsqrt(One(9))) == 3);
  EXPECT(int(a.y) == -3 && float(__habs(a.y) + a.x) == 4.5f && float(__hadd_sat(a.x, a.x)) == 1);
  __shared__ Two sum;
  sum = {One(0), One(0)};
  __syncthreads();
  atomicAdd(&sum, a), atomicAdd(&sum.y, One(4));
  __syncthreads();
  EXPECT(__low2float(sum) == 48 && __high2float(sum) == 32);
  EXPECT(float(__shfl_xor_sync(kAll, One(int(threadIdx.x)), 1)) == (threadIdx.x ^ 1));
}

CASE(sixteen_bit_arithmetic) {
  in_block(32, [] __device__() {
    check_arithmetic<half, half2>();
    check_arithmetic<nv_bfloat16, nv_bfloat162>();
  });
}

CASE(fp8) {
  in_block(1, [] __device__() {
    const float4 four(__nv_fp8x4_e4m3(make_float4(1, -1000, 0.3f, CUDART_INF_F)));
    EXPECT(four.x == 1 && four.y == -448 && four.z == 0.3125f && four.w == 448);
    EXPECT(__nv_cvt_float_to_fp8(1e9f, __NV_NOSAT, __NV_E5M2) == 0x7c && int(__nv_fp8_e5m2(half(7))) == 7);
    EXPECT(__high2float(__nv_cvt_fp8x2_to_halfraw2(0x4038, __NV_E4M3)) == 2);
  });
}

// Over every code, and over floats at and beside each boundary between codes.
unsigned digest_of_conversions() {
  unsigned digest = 0;
  const auto add = [&](auto value) {
    unsigned bits = 0;
    memcpy(&bits, &value, sizeof value);
    digest = (digest ^ bits) * 0x01000193 + (digest >> 15);
  };
  for (unsigned high = 0; high < 1 << 20; ++high) {
    for (unsigned low : {0, 1, 0xfff}) {
      const unsigned bits = high << 12 | low;
      float x;
      memcpy(&x, &bits, sizeof x);
      add(__float2half_rn(x)), add(__float2half_rz(x)), add(__float2half_rd(x)), add(__float2half_ru(x));
      add(__float2bfloat16_rn(x)), add(__float2bfloat16_rz(x)), add(__float2bfloat16_rd(x)),
          add(__float2bfloat16_ru(x));
      for (auto format : {__NV_E4M3, __NV_E5M2}) {
        if (x != x) continue;
        const auto exact = __nv_cvt_float_to_fp8(x, __NV_NOSAT, format);
        add(format == __NV_E4M3 && (exact & 0x7f) == 0x7f ? 0 : exact),
            add(__nv_cvt_float_to_fp8(x, __NV_SATFINITE, format));
      }
    }
  }
  for (unsigned code = 0; code < 1 << 16; ++code) {
    __nv_fp8_e4m3 a;
    __nv_fp8_e5m2 b;
    a.__x = b.__x = code;
    for (float x : {__half2float(__ushort_as_half(code)), __bfloat162float(__ushort_as_bfloat16(code)),
                    float(a), float(b)}) {
      add(x == x ? x : 0.f);
    }
  }
  return digest;
}

// The number is from the host code of CUDA 13.0's own headers.
CASE(conversions_are_cudas) { EXPECT(digest_of_conversions() == 0x7d93008d); }
