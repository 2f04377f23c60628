// half and half2.
#pragma once
#define __MUSA_FP16_H__
#define __MUSA_FP16_TYPES_EXIST__

#define MUSA_ONE __half
#define MUSA_TWO __half2
#define MUSA_ONE_RAW __half_raw
#define MUSA_TWO_RAW __half2_raw
#define MUSA_FORMAT musa_emulated::Half
#define MUSA_NAME(before, after) before##half##after
#define MUSA_REPEAT __half2half2
#define MUSA_ARITHMETIC inline
#ifndef __MUSA_NO_HALF_CONVERSIONS__
#define MUSA_WITH_CONVERSIONS
#define MUSA_FROM_BFLOAT16
struct __mt_bfloat16;
#endif
#ifndef __MUSA_NO_HALF_OPERATORS__
#define MUSA_WITH_OPERATORS
#endif
#ifndef __MUSA_NO_HALF2_OPERATORS__
#define MUSA_WITH_PAIR_OPERATORS
#endif
#include <emulated/sixteen_bits.h>

#ifndef MUSA_NO_HALF
using half = __half;
using half2 = __half2;
#endif

#define MUSART_INF_FP16 __ushort_as_half(0x7c00)
#define MUSART_NAN_FP16 __ushort_as_half(0x7fff)
#define MUSART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define MUSART_ZERO_FP16 __ushort_as_half(0)
#define MUSART_ONE_FP16 __ushort_as_half(0x3c00)
