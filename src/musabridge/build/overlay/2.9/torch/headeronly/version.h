#pragma once

#include <torch/csrc/api/include/torch/version.h>
