import json
import re
import struct
import subprocess
from pathlib import Path

import pytest
from port import ptx_examples as ptx

from musabridge.port import port_source
from musabridge.port.ptx.effects import EFFECTS
from musabridge.port.ptx.instructions import INSTRUCTIONS, find_instruction

HERE = Path(__file__).parent
INTRINSICS = ("-include", str(HERE / "host_intrinsics.h"))
REPLAY = """
#include <stdio.h>
int main(int, char** arguments) {
  const int count = atoi(arguments[1]);
  u64 x[4];
  for (unsigned n = 0; fread(x, sizeof x, 1, stdin); ++n) {
    alignas(16) u64 m[4] = {x[0], x[1], x[2], x[3]};
    blockDim = {BLOCK_SIZE, 1, 1};
    threadIdx.x = n % count % BLOCK_SIZE, blockIdx.x = n % count / BLOCK_SIZE;
    const u64 result = translated(n / count, x, m, shared_memory);
    fwrite(&result, sizeof result, 1, stdout);
  }
}
"""


def test_translations_give_what_an_nvidia_gpu_gave(compile_cpp, tmp_path):
    recorded = json.loads((HERE / "ptx_recorded.json").read_text())
    expected = [
        (example, int(word, 16)) for example in ptx.ON_ONE_THREAD for word in recorded[example.name].split()
    ]
    count = len(expected) // len(ptx.ON_ONE_THREAD)
    program = ptx.PRELUDE + ptx.function("translated", True, ptx.ON_ONE_THREAD) + REPLAY
    built = compile_cpp(program, *INTRINSICS, f"-DBLOCK_SIZE={ptx.BLOCK_SIZE}")
    assert built.returncode == 0, built.stderr
    output = subprocess.check_output(
        [tmp_path / "program", str(count)], input=ptx.packed_inputs(count, ptx.ON_ONE_THREAD)
    )
    results = zip(expected, struct.iter_unpack("Q", output), strict=True)
    assert not [
        (e.name, hex(real), hex(ours)) for (e, real), (ours,) in results if not ptx.agree(e, real, ours)
    ]


def test_every_row_was_compared_with_the_real_instruction():
    opcodes = {word for example in ptx.EXAMPLES for word in re.findall(r"[a-z][\w.:]*", example.text)}
    assert set(INSTRUCTIONS) == {found[0] for opcode in opcodes if (found := find_instruction(opcode))}
    assert not [effect for effect in EFFECTS if not any(re.fullmatch(effect.pattern, op) for op in opcodes)]


def test_statements_keep_their_place_in_the_program(run_ported):
    assert run_ported(
        r"""
        #include <stdio.h>
        #define SAME(statement) statement
        #define ADD(sum, x) \
          asm volatile("add.s32 %0, " \
                       "%0, %1;" : "+r"(sum) /* both */ : "r"(x))
        template <int Table> int logic(int a, int b) {
          int r;
          __asm__ __volatile__(R"(lop3.b32 %0, %1, %2, 0, %3; // a; comment
                               )" : "=r"(r) : "r"(a), "r"(b), "n"(Table));
          return r;
        }
        int main() {
          int r, calls = 0, a[2] = {1, 2}, other = 0;
          asm volatile("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(r) : "f"(300.f));
          printf("%d ", r);
          if (calls) asm volatile("membar.gl;"); else other = 5;
          ADD(a[calls++], 40);
          printf("%d %d %d %d ", other, calls, a[0], logic<0xf0 & 0xcc>(6, 3));
          asm("{.reg .pred p; setp.ne.s32 p, %1, 0; @p ld.global.b32 %0, [%2];}" : "=r"(r) : "r"(0), "l"(a));
          printf("%d ", r);
          asm("sub.s32 %0, %0, %2;" : "=r"(r) : "0"(10), "r"(3));
          printf("%d ", r);
          SAME(asm("ld.global.v2.b32 {%0, %1}, [%2];" : "=r"(r), "=r"(other) : "l"(a) : "memory"));
          printf("%d %d ", r, other);
          asm("{"
        #if __CUDA_ARCH__ >= 800
              "mov.u32 %0, 80;}"
        #else
              "mov.u32 %0, 70;}"
        #endif
              : "=r"(r));
          printf("%d %d", r, __LINE__);
        }
        """,
        *INTRINSICS,
        "-D__MUSA_ARCH__=220",
    ) == ["127", "5", "1", "41", "2", "127", "7", "41", "2", "80", "33"]


UNTRANSLATABLE = b"""
namespace { inline void unused() { asm("wgmma.fence.sync.aligned;"); } }
template <class T> void multiply(T& r) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0};" : "=f"(r));
}
int main() {
#ifdef USE
  float r;
  multiply(r);
#endif
#if 0
  asm("tcgen05.fence::before_thread_sync;");
#endif
}
"""


def test_untranslatable_ptx_fails_only_where_it_is_compiled(compile_cpp):
    ported = port_source(UNTRANSLATABLE, "src/gemm.cu")
    assert [(found.line, found.severity) for found in ported.findings] == [
        (2, "error"),
        (4, "error"),
        (12, "note"),
    ]
    assert compile_cpp(ported.data).returncode == 0
    failed = compile_cpp(ported.data, "-DUSE", "-O2")
    assert failed.returncode != 0
    assert "mma_sync_aligned_m16n8k8_row_col_f32_f16_f16_f32_at_gemm_cu_line_4" in failed.stderr
    assert "wgmma" not in failed.stderr


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ('asm("add.s32 %0, %0, 1; redux.sync.min.f32 %0, %0, -1;" : "+r"(x));', "redux.sync.min.f32"),
        ('asm("{ L: add.s32 %0, %0, 1; bra L; }" : "+r"(x));', "add.s32"),
        ('asm("add.cc.u32 %0, %0, 1;" : "+r"(x));', "add.cc.u32"),
        ('asm("add.rz.f32 %0, %0, %0;" : "+f"(x));', "add.rz.f32"),
        ('asm("mov.u32 %0, %%smid;" : "=r"(x));', "%smid"),
        ('asm("add.s32 %0, %1;" : "=r"(x) : "r"(y));', "add.s32 with these operands"),
        ('asm("ld.shared::cluster.u32 %0, [%1];" : "=r"(x) : "r"(y));', "ld.shared::cluster.u32"),
        ('asm("ld.const.u32 %0, [%1];" : "=r"(x) : "l"(y));', "ld.const.u32"),
        ('asm("bar.sync 1, 64;");', "named barrier"),
        ('asm("{ .reg .b32 t;");', "several asm statements"),
        ('asm("mov.b32 %0, elsewhere;" : "=r"(x));', "elsewhere"),
        ('#define LOAD(T) asm("ld.global." #T " %0, [%1];" : "=r"(x) : "l"(p))', "preprocessor"),
        ('asm("mov.b32 %0, %1;" : OUTPUTS);', "preprocessor"),
        ('asm("mov.b32 %0, 1;" : "=r"(x)', "preprocessor"),
    ],
)
def test_what_the_table_lacks_is_refused_whole(statement, named):
    ported = port_source(statement.encode(), "k.cu")
    (finding,) = ported.findings
    assert (finding.kind, finding.severity) == ("ptx", "error")
    assert named in finding.message
    assert b"MUSABRIDGE_REFUSE_PTX(" in ported.data
    assert ported.data.endswith(statement.partition("asm(")[2].encode())


@pytest.mark.parametrize(
    "statement",
    [
        'asm volatile("" ::: "memory");',
        'asm volatile("" : "+f"(x));',
        'asm volatile("pause");',
        'asm("add %1, %0" : "+r"(x) : "r"(y));',
        'asm volatile("fence.i");',
        'asm("v_pk_add_f16 %0, %1, %2;" : "=v"(c) : "v"(a), "v"(b));',
        'int f() asm("other_name");',
        'wasm("mov.b32 %0, 1;");',
    ],
)
def test_other_assembly_is_left_alone(statement):
    ported = port_source(statement.encode(), "k.cu")
    assert (ported.data, ported.findings) == (statement.encode(), ())


def test_asm_from_a_macro_is_reported():
    (finding,) = port_source(b'asm(INSTRUCTION : "=r"(x));', "k.cu").findings
    assert (finding.kind, finding.severity) == ("ptx", "warning")
