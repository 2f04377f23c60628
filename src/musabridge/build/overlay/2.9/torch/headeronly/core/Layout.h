#pragma once

#include <c10/core/Layout.h>

namespace torch::headeronly {
using c10::Layout;
}
