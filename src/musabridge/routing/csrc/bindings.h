// The router as Python sees it.
#pragma once

#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include "launching.h"
#include "watching.h"

namespace musabridge {

inline void bind_router(pybind11::module_& module) {
  using namespace pybind11::literals;
  using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;
  module.def("use_python_routes", use_python_routes);
  module.def("wants_kernel", wants_kernel);
  module.def("decline", decline);
  module.def("fail_if_any", fail_if_any, "bad"_a, "message"_a, "size"_a = 0, WithoutGil());
  module.def("launch", [](intptr_t function, int64_t type, int64_t count, int64_t run, intptr_t stream,
                          pybind11::handle fields) {
    KernelFields packed(fields);
    const pybind11::gil_scoped_release without_gil;
    return packed.start(function, type, count, run, stream);
  });
  module.def("planned_calls", planned_calls);
  module.def("forget_plans", forget_plans);
  module.def("has_own_routes", has_own_routes);
  module.def("route_names", route_names);
  module.def("forbid_fallbacks", forbid_fallbacks);
  module.def("fallback_counts", fallback_counts);
  module.def("watch_fallbacks", Watch::start);
  module.def("stop_watching_fallbacks", Watch::stop);
  module.def("place_of", Watch::place_of);
}

}  // namespace musabridge
