#include "history.h"

#include <ATen/record_function.h>
#include <torch/csrc/profiler/combined_traceback.h>

#include <chrono>

namespace musabridge {
namespace {

thread_local std::vector<std::string> compiled_regions;

int64_t microseconds_now() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
}

void note_range(const at::RecordFunction& range, bool is_start) {
  if (range.scope() == at::RecordScope::USER_SCOPE) {
    history().add(
        Annotation{range.name(), is_start, is_initialized() ? current_device() : c10::DeviceIndex{0}, 0});
  } else if (std::string_view(range.name()).starts_with("Torch-Compiled Region")) {
    if (is_start) compiled_regions.emplace_back(range.name());
    if (!is_start && !compiled_regions.empty()) compiled_regions.pop_back();
  }
}

template <class Entry>
void append(std::deque<Entry>& entries, Entry entry, size_t most) {
  entry.microseconds = microseconds_now();
  entries.push_back(std::move(entry));
  while (entries.size() > most) entries.pop_front();
}

}  // namespace

History& history() {
  static auto* instance = new History;
  return *instance;
}

void History::start(Options options, bool clear) {
  std::lock_guard lock(mutex_);
  if (clear) entries_.clear(), annotations_.clear();
  if (annotating_callback_) at::removeCallback(annotating_callback_);
  at::RecordFunctionCallback callback(
      [](const at::RecordFunction& range) -> std::unique_ptr<at::ObserverContext> {
        return note_range(range, true), nullptr;
      },
      [](const at::RecordFunction& range, at::ObserverContext*) { note_range(range, false); });
  // Compiled regions count as operators, and listening to those slows them all.
  using enum at::RecordScope;
  options.with_regions ? callback.scopes({USER_SCOPE, FUNCTION}) : callback.scopes({USER_SCOPE});
  annotating_callback_ = at::addGlobalCallback(callback);
  options_ = std::move(options);
  is_on_ = true;
}

void History::stop() {
  std::lock_guard lock(mutex_);
  is_on_ = false;
  if (annotating_callback_) at::removeCallback(std::exchange(annotating_callback_, 0));
  entries_.clear();
  annotations_.clear();
}

std::shared_ptr<const Cause> History::cause(Stacks needed) {
  std::unique_lock lock(mutex_);
  const bool has_stack = options_.stacks >= needed, with_cpp = options_.with_cpp;
  lock.unlock();
  return std::make_shared<Cause>(
      Cause{has_stack ? torch::CapturedTraceback::gather(true, true, with_cpp) : nullptr,
            compiled_regions.empty() ? "N/A" : compiled_regions.back(), metadata});
}

void History::add(HistoryEntry entry) {
  std::lock_guard lock(mutex_);
  if (!is_on_ || options_.skipped_actions.contains(entry.action)) return;
  if (entry.cause && options_.stacks < kAllocations)
    entry.cause =
        std::make_shared<Cause>(Cause{nullptr, entry.cause->compiled_region, entry.cause->metadata});
  auto& entries = entries_[entry.device];
  append(entries, std::move(entry), options_.max_entries);
}

void History::add(Annotation annotation) {
  std::lock_guard lock(mutex_);
  if (is_on_) append(annotations_, std::move(annotation), options_.max_entries);
}

std::pair<std::vector<HistoryEntry>, std::vector<Annotation>> History::contents() {
  std::lock_guard lock(mutex_);
  std::vector<HistoryEntry> all;
  for (const auto& [device, entries] : entries_) all.insert(all.end(), entries.begin(), entries.end());
  return {std::move(all), {annotations_.begin(), annotations_.end()}};
}

}  // namespace musabridge
