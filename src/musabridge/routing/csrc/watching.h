// For `--report`: tells Python of each fallback, and of the lines that led to it. In a backward pass there
// are no Python frames, so the lines that made each node of autograd's graph are remembered.
#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/function.h>

#include "router.h"

namespace musabridge {

// The GIL guards all of it.
class __attribute__((visibility("hidden"))) Watch {
 public:
  // A file's name and a line in it, or nothing.
  using Line = std::optional<std::pair<pybind11::object, int>>;
  // The innermost line of the user's own, and the innermost of a library that it called.
  using Place = std::pair<Line, Line>;
  // A part of a file's name, and whether such a file is a library's or is passed over. The first that fits
  // counts, and a file that fits none is the user's.
  using Rules = std::vector<std::pair<std::string, bool>>;

  // `fell_back(name, seconds, place, forward)` gets, in a backward pass, the place that made the node.
  static void start(pybind11::object fell_back, Rules rules) {
    const pybind11::object frames = pybind11::module_::import("torch._C").attr("_dynamo").attr("eval_frame");
    self_ = new Watch(std::move(fell_back), frames.attr("set_eval_frame"), std::move(rules));
    time_fallbacks(after_fallback);
    at::addGlobalCallback(
        at::RecordFunctionCallback(nullptr, after_operator).scopes({at::RecordScope::FUNCTION}));
  }

  // Before Python ends. torch cannot remove a callback safely while other threads run.
  static void stop() { self_->is_on_ = false; }

  static Place place_of(pybind11::object frame) {
    Place place;
    while (frame && !place.first) {
      auto* raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
      PyCodeObject* code = PyFrame_GetCode(raw);
      const auto file = pybind11::reinterpret_borrow<pybind11::object>(code->co_filename);
      Py_DECREF(code);
      const Owner owner = self_->owner_of(file);
      Line& line = owner == kUser ? place.first : place.second;
      if (owner != kNobody && !line) line = {file, PyFrame_GetLineNumber(raw)};
      frame =
          pybind11::reinterpret_steal<pybind11::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
    }
    return place;
  }

 private:
  enum Owner { kNobody, kLibrary, kUser };
  // Its thread and its number.
  using NodeId = std::pair<uint64_t, uint64_t>;
  static constexpr size_t kRememberedNodes = 1 << 17;

  Watch(pybind11::object fell_back, pybind11::object set_eval_frame, Rules rules)
      : fell_back_(std::move(fell_back)),
        set_eval_frame_(std::move(set_eval_frame)),
        rules_(std::move(rules)) {}

  static Place here() {
    return place_of(
        pybind11::reinterpret_borrow<pybind11::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame())));
  }

  Owner owner_of(const pybind11::object& file) {
    if (const auto known = owners_.find(file.ptr()); known != owners_.end()) return known->second;
    const std::string name =
        pybind11::reinterpret_steal<pybind11::bytes>(PyUnicode_EncodeFSDefault(file.ptr()));
    const auto rule = std::find_if(rules_.begin(), rules_.end(), [&](const auto& each) {
      return name.find(each.first) != std::string::npos;
    });
    return owners_[file.inc_ref().ptr()] = rule == rules_.end() ? kUser : rule->second ? kLibrary : kNobody;
  }

  std::pair<NodeId, Place>& slot(NodeId node) {
    return nodes_[(node.first * 8191 + node.second) % kRememberedNodes];
  }

  // This runs no Python code: torch swallows a callback's exception, and so would a KeyboardInterrupt.
  static void after_operator(const at::RecordFunction& call, at::ObserverContext*) {
    const uint64_t end = at::sequence_number::peek();
    if (call.seqNr() < 0 || uint64_t(call.seqNr()) >= end || !self_->is_on_) return;
    const pybind11::gil_scoped_acquire gil;
    const Place place = here();
    for (NodeId node(at::RecordFunction::currentThreadId(), call.seqNr()); node.second < end; ++node.second) {
      if (self_->slot(node).first != node) self_->slot(node) = {node, place};  // An inner call knows better.
    }
  }

  static void after_fallback(const std::string& name, double seconds) {
    if (!self_->is_on_) return;
    const pybind11::gil_scoped_acquire gil;
    std::optional<Place> forward;
    if (const auto running = torch::autograd::get_current_node()) {
      const NodeId node(running->thread_id(), running->sequence_nr());
      forward = self_->slot(node).first == node ? self_->slot(node).second : Place();
    }
    // Inside a compiled function, Dynamo would compile this call too.
    const pybind11::object tracer = self_->set_eval_frame_(pybind11::none());
    try {
      self_->fell_back_(name, seconds, here(), forward);
    } catch (...) {
      self_->set_eval_frame_(tracer);
      throw;
    }
    self_->set_eval_frame_(tracer);
  }

  static inline Watch* self_ = nullptr;
  std::atomic<bool> is_on_ = true;
  const pybind11::object fell_back_, set_eval_frame_;
  const Rules rules_;
  std::unordered_map<PyObject*, Owner> owners_;
  std::vector<std::pair<NodeId, Place>> nodes_{kRememberedNodes};
};

}  // namespace musabridge
