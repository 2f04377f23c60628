"""What to do about the errors of mcc and Clang 14 in code that nvcc compiles."""

import re

_LEAVE_OUT = "put that kernel behind `#ifndef __MUSACC__` and add another path"
_REMEDIES = {
    r"reference to local binding": "Capture a copy of the structured binding: `[&, name = name]`.",
    r"missing 'template' keyword|use 'template' keyword": "Write `template` before that name.",
    r"missing 'typename' prior": "Write `typename` before that type.",
    r"neither visible in the template definition": "Declare that function above the template.",
    r"operator '=' is ambiguous .* and 'void'": "Name the type in front of the braces: `x = half2{};`.",
    r"constexpr variable .* must be initialized by a constant": (
        "If it is a half or a bfloat16, make it a `const` inside the function that uses it."
    ),
    r"ambiguous conversion .*(?:half.*bfloat16|bfloat16.*half)": "Convert by way of `float`.",
    r"(?:reference|call) to __(?:host|device)__ (?:function|variable)": (
        "Mark it `__host__ __device__` with or without `__CUDA_ARCH__`, or guard this use by that macro."
    ),
    r"undefined (?:\w+ )?symbol|Unresolved extern": (
        "Device code can use another file's only with `-rdc=true`, and an mcc that can link so. "
        "Otherwise move the definition into a header."
    ),
    # The next three are what vllm-musa works around.
    r"(?:undeclared identifier|no matching function).*musaThreadExchangeStreamCaptureMode": (
        "This SDK cannot change the capture mode. Put the call behind `#ifndef USE_MUSA`."
    ),
    r"Cannot select.*bf16": (
        "mcc cannot generate this bfloat16 code, as in cub's block loads and stores. Convert to float first."
    ),
    r"Cannot select|(?:command|frontend) failed (?:due to signal|with exit code (?!1\b))": (
        f"The compiler crashed. Find the kernel by leaving parts out, then {_LEAVE_OUT}."
    ),
}


def added_to(output: str) -> str:
    """A compiler's output, with a remedy under each error that has one."""

    def with_remedy(error: re.Match[str]) -> str:
        remedy = next((each for pattern, each in _REMEDIES.items() if re.search(pattern, error[0])), None)
        return f"{error[0]}\n  Remedy: {remedy}" if remedy else error[0]

    return re.sub(
        r"\b(?:error|LLVM ERROR): .*|note: candidate .* not viable: call to .*", with_remedy, output
    )
