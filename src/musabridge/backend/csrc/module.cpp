// The backend as Python sees it. `torch.musa` is built on this and on torch's generic streams and events.
#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/Generator.h>

#include <thread>

#include "bindings.h"
#include "dispatch/library.h"
#include "mudnn/csrc/guards.h"
#include "routing/csrc/bindings.h"
#include "runtime/checks.h"
#include "runtime/graph.h"

namespace musabridge {
namespace {

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;

py::dict to_python(const Stat& stat) {
  return py::dict("current"_a = stat.current, "peak"_a = stat.peak, "allocated"_a = stat.allocated,
                  "freed"_a = stat.freed);
}

py::dict to_python(const StatArray& stats) {
  return py::dict("all"_a = to_python(stats[0]), "small_pool"_a = to_python(stats[1]),
                  "large_pool"_a = to_python(stats[2]));
}

int64_t to_python(int64_t number) { return number; }

py::dict memory_stats(c10::DeviceIndex device) {
  const Allocator::Stats stats = allocator().getDeviceStats(device);
  py::dict result;
#define ADD(name) result[#name] = to_python(stats.name)
  ADD(allocation);
  ADD(segment);
  ADD(active);
  ADD(inactive_split);
  ADD(allocated_bytes);
  ADD(reserved_bytes);
  ADD(active_bytes);
  ADD(inactive_split_bytes);
  ADD(requested_bytes);
  ADD(oversize_allocations);
  ADD(oversize_segments);
  ADD(num_alloc_retries);
  ADD(num_ooms);
  ADD(num_sync_all_streams);
  ADD(num_device_alloc);
  ADD(num_device_free);
  ADD(max_split_size);
#undef ADD
  return result;
}

py::dict properties(c10::DeviceIndex device) {
  const musaDeviceProp& p = device_properties(device);
  return py::dict("name"_a = static_cast<const char*>(p.name), "major"_a = p.major, "minor"_a = p.minor,
                  "total_memory"_a = p.totalGlobalMem, "multi_processor_count"_a = p.multiProcessorCount,
                  "is_integrated"_a = p.integrated, "is_multi_gpu_board"_a = p.isMultiGpuBoard,
                  "warp_size"_a = p.warpSize, "L2_cache_size"_a = p.l2CacheSize,
                  "max_threads_per_block"_a = p.maxThreadsPerBlock,
                  "max_threads_per_multi_processor"_a = p.maxThreadsPerMultiProcessor,
                  "regs_per_multiprocessor"_a = p.regsPerMultiprocessor,
                  "shared_memory_per_block"_a = p.sharedMemPerBlock,
                  "shared_memory_per_block_optin"_a = p.sharedMemPerBlockOptin,
                  "shared_memory_per_multiprocessor"_a = p.sharedMemPerMultiprocessor,
                  "clock_rate"_a = p.clockRate);
}

// Occupies the current stream without a kernel, which would need mcc.
void sleep(int64_t cycles) {
  const intptr_t microseconds = static_cast<intptr_t>(cycles * 1000.0 / device_properties().clockRate);
  const auto wait = [](void* time) {
    std::this_thread::sleep_for(std::chrono::microseconds(reinterpret_cast<intptr_t>(time)));
  };
  const c10::Stream stream = current_stream();
  const auto queue = [&](void (*function)(void*), void* argument) {
    MUSABRIDGE_CHECK(call_if_present("musaLaunchHostFunc", handle_of(stream), function, argument));
  };
  // MUPTI does not see a function of the host, so the profiler's tracer is told of it, if that is loaded.
  const auto new_row = reinterpret_cast<void* (*)(int)>(dlsym(RTLD_DEFAULT, "musabridge_new_sleep_row"));
  const auto mark = reinterpret_cast<void (*)(void*)>(dlsym(RTLD_DEFAULT, "musabridge_mark_sleep_row"));
  void* row = new_row && !is_capturing(stream) ? new_row(stream.device_index()) : nullptr;
  if (row) queue(mark, row);
  queue(wait, reinterpret_cast<void*>(microseconds));
  if (row) queue(mark, row);
}

void bind_devices(py::module_& module) {
  module.def("initialize", initialize);
  module.def("is_initialized", is_initialized);
  module.def("is_in_bad_fork", is_in_bad_fork);
  module.def("device_count", device_count);
  module.def("current_device", current_device);
  module.def("set_device", set_device);
  module.def("checked_device", checked_device);
  module.def("properties", properties);
  module.def("can_access_peer", [](int device, int peer) {
    int can_access;
    MUSABRIDGE_CHECK(musaDeviceCanAccessPeer(&can_access, device, peer));
    return can_access;
  });
  module.def(
      "synchronize",
      [](c10::DeviceIndex device) { c10::impl::getDeviceGuardImpl(kMusa)->synchronizeDevice(device); },
      WithoutGil());
  module.def("default_generator", [](c10::DeviceIndex device) {
    return py::reinterpret_steal<py::object>(THPGenerator_Wrap(default_generator(device)));
  });
  module.attr("MAX_DEVICES") = kMaxDevices;
  module.attr("SDK_VERSION") = MUSART_VERSION;
}

void bind_streams(py::module_& module) {
  module.def("current_stream", [](c10::DeviceIndex device) { return current_stream(device).id(); });
  module.def(
      "raw_stream",
      [](c10::DeviceIndex device) { return reinterpret_cast<intptr_t>(handle_of(current_stream(device))); },
      "device"_a = -1);
  module.def("pooled_stream",
             [](int priority, c10::DeviceIndex device) { return pooled_stream(priority, device).id(); });
  module.def("set_stream", [](intptr_t id, c10::DeviceIndex device) {
    set_device(device);
    set_current_stream(stream_from(reinterpret_cast<musaStream_t>(id), device));
  });
  module.def("stream_priority", [](intptr_t id) {
    int priority;
    MUSABRIDGE_CHECK(musaStreamGetPriority(reinterpret_cast<musaStream_t>(id), &priority));
    return priority;
  });
  module.def("priority_range", [] {
    std::pair<int, int> range;
    MUSABRIDGE_CHECK(musaDeviceGetStreamPriorityRange(&range.first, &range.second));
    return range;
  });
  module.def("elapsed_time", [](intptr_t start, intptr_t end) {
    return c10::impl::getDeviceGuardImpl(kMusa)->elapsedTime(reinterpret_cast<void*>(start),
                                                             reinterpret_cast<void*>(end), -1);
  });
  module.def("sleep", sleep, WithoutGil());
}

void bind_memory(py::module_& module) {
  module.def("memory_stats", memory_stats);
  module.def("memory_info", [](c10::DeviceIndex device) { return allocator().getMemoryInfo(device); });
  module.def("reset_peak_stats", [](c10::DeviceIndex device) { allocator().resetPeakStats(device); });
  module.def("reset_accumulated_stats",
             [](c10::DeviceIndex device) { allocator().resetAccumulatedStats(device); });
  module.def("set_memory_fraction", [](double fraction, c10::DeviceIndex device) {
    allocator().set_memory_fraction(fraction, device);
  });
  module.def(
      "empty_cache",
      [] {
        collect_loans();
        allocator().emptyCache();
        pinned_allocator()->empty_cache();
      },
      WithoutGil());
}

void bind_pools(py::module_& module) {
  using Index = c10::DeviceIndex;
  module.def("new_pool_id", new_pool_id);
  module.def("retain_pool", [](Index device, PoolId pool) { allocator().retain_pool(device, pool); });
  module.def("release_pool", [](Index device, PoolId pool) { allocator().release_pool(device, pool); });
  module.def("pool_users", [](Index device, PoolId pool) { return allocator().pool_users(device, pool); });
  module.def("begin_pool", [](Index device, PoolId pool, bool any_thread) {
    allocator().begin_pool(device, pool, any_thread ? [](musaStream_t) { return true; } : this_thread_only());
  });
  module.def("end_pool", [](Index device, PoolId pool) { allocator().end_pool(device, pool); });
  module.def("set_pool_source", [](PoolId pool, uintptr_t allocate, uintptr_t free) {
    allocator().set_source(pool, {reinterpret_cast<decltype(SegmentSource::allocate)>(allocate),
                                  reinterpret_cast<decltype(SegmentSource::free)>(free)});
  });
}

void bind_graphs(py::module_& module) {
  module.def("is_capturing", [] { return is_initialized() && is_capturing(current_stream()); });
  py::class_<Graph>(module, "Graph")
      .def(py::init())
      .def("capture_begin",
           [](Graph& graph, PoolId pool, int mode) {
             graph.capture_begin(pool, static_cast<musaStreamCaptureMode>(mode));
           })
      .def("capture_end", torch::wrap_pybind_function_no_gil(&Graph::capture_end))
      .def(
          "instantiate", [](Graph& graph) { return reinterpret_cast<uintptr_t>(graph.instantiate()); },
          WithoutGil())
      .def("handle", [](const Graph& graph) { return reinterpret_cast<uintptr_t>(graph.handle()); })
      .def("replay", &Graph::replay, WithoutGil())
      .def("finish_capture", torch::wrap_pybind_function_no_gil(&Graph::finish_capture))
      .def(
          "replay_through",
          [](Graph& graph, uintptr_t executable) {
            graph.replay_through(reinterpret_cast<musaGraphExec_t>(executable));
          },
          WithoutGil())
      .def("reset", &Graph::reset)
      .def("pool", &Graph::pool)
      .def("debug_dump", &Graph::debug_dump);
}

void bind_operators(py::module_& module) {
  module.def("register", [] {
    register_device();
    register_profiler();
    register_memory_operators();
    register_number_checks();
    register_multi_tensor();
    register_table();
    register_autograd_fallback();
    library("_", c10::DispatchKey::AutocastPrivateUse1).fallback(torch::CppFunction::makeFallthrough());
    register_autocast(library("aten"));
    register_attention();
  });
  module.def("route_everything", route_everything);
  module.def("route_only", route_only);
  module.def("settle_checks_at_exit", settle_checks_at_exit, WithoutGil());
  module.def("forget_failed_checks", forget_failed_checks, WithoutGil());
  module.def("let_autocast_narrow_float64", let_autocast_narrow_float64);
  module.def("remove_guards", remove_guards);
  module.attr("GUARDS") = std::vector<std::string>(std::begin(kGuardNames), std::end(kGuardNames));
}

}  // namespace
}  // namespace musabridge

PYBIND11_MODULE(_musabridge_backend, module) {
  py::register_local_exception_translator(
      [](std::exception_ptr error) { torch::translate_exception_to_python(error); });
  musabridge::bind_devices(module);
  musabridge::bind_streams(module);
  musabridge::bind_memory(module);
  musabridge::bind_history(module);
  musabridge::bind_sharing(module);
  musabridge::bind_pools(module);
  musabridge::bind_graphs(module);
  musabridge::bind_operators(module);
  musabridge::bind_router(module);
}
