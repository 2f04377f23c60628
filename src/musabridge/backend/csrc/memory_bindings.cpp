// The allocator's history, and memory that processes share, as Python sees them.
#include <pybind11/stl.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/profiler/combined_traceback.h>

#include "bindings.h"
#include "runtime/allocator.h"

namespace torch {
// Declared here, because its header includes another that torch does not ship.
void freeDeadCapturedTracebackFrames();
}  // namespace torch

namespace musabridge {
namespace {

// Lists of frames. Those of all the stacks are looked up together, and equal ones are one object.
class Stacks {
 public:
  // Empty until `fill`.
  py::list frames(const std::shared_ptr<const Cause>& cause) {
    if (!cause || !cause->stack) return py::list();
    return lists_[std::static_pointer_cast<torch::CapturedTraceback>(cause->stack)];
  }

  void fill() {
    std::vector<torch::CapturedTraceback*> stacks;
    for (const auto& [stack, list] : lists_) stacks.push_back(stack.get());
    const torch::SymbolizedTracebacks found = torch::symbolize(stacks);
    std::vector<py::dict> frames;
    for (const auto& frame : found.all_frames)
      frames.push_back(
          py::dict("name"_a = frame.funcname, "filename"_a = frame.filename, "line"_a = frame.lineno));
    auto places = found.tracebacks.begin();
    for (auto& [stack, list] : lists_) {
      for (uint64_t place : *places++) list.append(frames[place]);
    }
    torch::freeDeadCapturedTracebackFrames();
  }

 private:
  std::map<std::shared_ptr<torch::CapturedTraceback>, py::list> lists_;
};

intptr_t as_number(const void* pointer) { return reinterpret_cast<intptr_t>(pointer); }

py::list describe_blocks(Stacks& stacks) {
  constexpr const char* kStates[] = {"inactive", "active_allocated", "active_pending_free"};
  py::list blocks;
  for (const Block& block : allocator().snapshot()) {
    blocks.append(py::dict("device"_a = int{block.device}, "stream"_a = as_number(block.stream),
                           "address"_a = as_number(block.address), "size"_a = block.size,
                           "requested_size"_a = block.requested, "state"_a = kStates[block.state],
                           "segment_pool_id"_a = block.pool, "small"_a = block.small,
                           "first"_a = !block.previous,
                           "frames"_a = stacks.frames(block.state == Block::kFree ? nullptr : block.cause)));
  }
  return blocks;
}

py::list memory_blocks() {
  Stacks stacks;
  const py::list blocks = describe_blocks(stacks);
  stacks.fill();
  return blocks;
}

// The blocks, each device's entries, and the annotations.
py::tuple memory_history() {
  Stacks stacks;
  const py::list blocks = describe_blocks(stacks);
  const auto [entries, annotations] = history().contents();
  std::vector<py::list> traces(device_count());
  for (const HistoryEntry& entry : entries) {
    py::dict each("action"_a = entry.action, "size"_a = entry.size, "stream"_a = as_number(entry.stream),
                  "pool_id"_a = entry.pool, "time_us"_a = entry.microseconds,
                  "frames"_a = stacks.frames(entry.cause),
                  "compile_context"_a = entry.cause ? entry.cause->compiled_region : "N/A",
                  "user_metadata"_a = entry.cause ? entry.cause->metadata : "");
    each[entry.action == "oom" ? "device_free" : "addr"] = entry.address;
    traces.at(entry.device).append(each);
  }
  py::list ranges;
  for (const Annotation& each : annotations) {
    ranges.append(py::dict("name"_a = each.name, "stage"_a = each.is_start ? "START" : "END",
                           "device"_a = int{each.device}, "time_us"_a = each.microseconds));
  }
  stacks.fill();
  return py::make_tuple(blocks, traces, ranges);
}

py::tuple lend_storage(py::handle object) {
  const c10::Storage storage = torch::createStorage(object.ptr());
  const Loan loan = (py::gil_scoped_release(), lend(storage));
  return py::make_tuple(py::bytes(loan.segment), loan.offset, py::bytes(loan.ledger), loan.ticket);
}

py::object borrow_storage(c10::DeviceIndex device, size_t bytes, std::string segment, size_t offset,
                          std::string ledger, Ledger::Ticket ticket) {
  const c10::Storage storage =
      (py::gil_scoped_release(), borrow({segment, offset, ledger, ticket}, bytes, device));
  return py::reinterpret_steal<py::object>(torch::createPyObject(storage));
}

}  // namespace

void bind_history(py::module_& module) {
  module.def("memory_blocks", memory_blocks);
  module.def("memory_history", memory_history);
  module.def("start_history", [](int stacks, bool with_cpp, bool with_regions, size_t max_entries,
                                 std::set<std::string, std::less<>> skipped, bool clear) {
    history().start({History::Stacks(stacks), with_cpp, with_regions, max_entries, std::move(skipped)},
                    clear);
  });
  module.def("stop_history", [] { history().stop(); });
  module.def("note_snapshot", [] {
    const auto cause = History::is_on() ? history().cause(History::kAllocations) : nullptr;
    for (c10::DeviceIndex device = 0; cause && device < device_count(); ++device) {
      const auto allocated =
          static_cast<size_t>(allocator().getDeviceStats(device).allocated_bytes[0].current);
      history().add(HistoryEntry{"snapshot", device, 0, allocated, nullptr, kDefaultPool, 0, cause});
    }
  });
  module.def("set_memory_metadata", [](std::string text) { History::metadata = std::move(text); });
  module.def("memory_metadata", [] { return History::metadata; });
  module.def("observe_out_of_memory", [](py::function observer) {
    allocator().observe_out_of_memory(
        [kept = observer.release()](int device, size_t bytes, size_t limit, size_t free) {
          const py::gil_scoped_acquire gil;
          kept(device, bytes, limit, free);
        });
  });
}

void bind_sharing(py::module_& module) {
  using Index = c10::DeviceIndex;
  module.def("lend", lend_storage);
  module.def("borrow", borrow_storage);
  module.def("count_arrived", [](const std::string& name, Ledger::Ticket ticket) {
    if (const auto ledger = Ledger::open(name)) ledger->count_arrived(ticket);
  });
  module.def("collect_loans", collect_loans, WithoutGil());
  module.def("adopt_new_event",
             [](Index device, bool blocking) { event_to_adopt = create_shared_event(device, blocking); });
  module.def("adopt_opened_event", [](Index device, const std::string& handle) {
    event_to_adopt = open_shared_event(device, handle);
  });
  module.def("share_event", [](Index device, intptr_t event) {
    return py::bytes(share_event(device, reinterpret_cast<musaEvent_t>(event)));
  });
}

}  // namespace musabridge
