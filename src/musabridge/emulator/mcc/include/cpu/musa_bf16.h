// bfloat16 and its pairs.
#pragma once
#define __MUSA_BF16_H__
#define __MUSA_BF16_TYPES_EXIST__

#include <musa_fp16.h>

#define MUSA_ONE __mt_bfloat16
#define MUSA_TWO __mt_bfloat162
#define MUSA_ONE_RAW __mt_bfloat16_raw
#define MUSA_TWO_RAW __mt_bfloat162_raw
#define MUSA_FORMAT musa_emulated::Bfloat16
#define MUSA_NAME(before, after) before##bfloat16##after
#define MUSA_REPEAT __bfloat162bfloat162
// torch_musa's MUSADtype.muh computes with bfloat16 only from mp_22 on.
#if defined(MUSA_EMULATOR_ARCH) && MUSA_EMULATOR_ARCH < 220
#define MUSA_ARITHMETIC \
  __attribute__((noipa, error("this card has no bfloat16 arithmetic; convert to float first"))) inline
#else
#define MUSA_ARITHMETIC inline
#endif
#ifndef __MUSA_NO_BFLOAT16_CONVERSIONS__
#define MUSA_WITH_CONVERSIONS
#define MUSA_FROM_HALF
#endif
#ifndef __MUSA_NO_BFLOAT16_OPERATORS__
#define MUSA_WITH_OPERATORS
#endif
#ifndef __MUSA_NO_BFLOAT162_OPERATORS__
#define MUSA_WITH_PAIR_OPERATORS
#endif
#include <emulated/sixteen_bits.h>

using mt_bfloat16 = __mt_bfloat16;
using mt_bfloat162 = __mt_bfloat162;

#define MUSART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define MUSART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
#define MUSART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define MUSART_ZERO_BF16 __ushort_as_bfloat16(0)
#define MUSART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
