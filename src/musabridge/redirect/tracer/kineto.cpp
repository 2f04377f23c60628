// Gives a recording to Kineto, the library behind torch's profiler, which makes the tables and the trace of
// it.
#include <kineto/libkineto.h>
#include <kineto/output_base.h>

#include <algorithm>

#include "recording.h"

namespace musabridge {
namespace {

using namespace libkineto;

// By DeviceWork::Kind.
constexpr ActivityType kTypes[] = {ActivityType::CONCURRENT_KERNEL, ActivityType::GPU_MEMCPY,
                                   ActivityType::GPU_MEMSET};

// Whether a call that queues nothing may block. Such a call explains a gap in the host's lane.
bool may_block(const Call& call) {
  for (const char* word : {"Synchronize", "Malloc", "Free", "HostAlloc"}) {
    if (call.name.find(word) != std::string::npos) return true;
  }
  return false;
}

class Session final : public IActivityProfilerSession {
 public:
  explicit Session(std::set<ActivityType> types) : types_(std::move(types)) {}

  void start() override { start_recording(); }
  void stop() override { recording_ = stop_recording(); }
  void pushCorrelationId(uint64_t id) override { enter_range(kOperator, id); }
  void popCorrelationId() override { leave_range(kOperator); }
  void pushUserCorrelationId(uint64_t id) override { enter_range(kAnnotation, id); }
  void popUserCorrelationId() override { leave_range(kAnnotation); }

  std::vector<std::string> errors() override { return {}; }
  // It could name only one device, so `processTrace` names them.
  std::unique_ptr<DeviceInfo> getDeviceInfo() override { return nullptr; }
  std::vector<ResourceInfo> getResourceInfos() override { return {}; }
  std::unique_ptr<CpuTraceBuffer> getTraceBuffer() override { return std::move(rows_); }

  void processTrace(ActivityLogger& logger) override {
    processTrace(logger, [](int32_t) { return nullptr; }, 0, INT64_MAX);
  }

  void processTrace(ActivityLogger& logger, getLinkedActivityCallback find, int64_t start, int64_t) override {
    find_ = std::move(find);
    std::erase_if(recording_.work, [&](const DeviceWork& work) {
      return work.span.end < start || !types_.contains(kTypes[work.kind]);
    });
    add_calls();
    for (const DeviceWork& work : recording_.work) add_work(work);
    add_annotations();
    name_lanes(logger, start);
    for (const auto& row : rows_->activities) row->log(logger);
  }

 private:
  const ITraceActivity* range_of(const Call& call, Range range) const {
    return call.ranges[range] ? find_(static_cast<int32_t>(call.ranges[range])) : nullptr;
  }

  // The row that is charged with the call's work.
  const ITraceActivity* owner_of(const Call& call) const {
    const ITraceActivity* owner = range_of(call, kOperator);
    return owner ? owner : range_of(call, kAnnotation);
  }

  GenericTraceActivity& add_row(ActivityType type, const std::string& name, Span span, int64_t process,
                                int64_t lane) {
    rows_->emplace_activity(rows_->span, type, name);
    GenericTraceActivity& row = *rows_->activities.back();
    row.startTime = span.start, row.endTime = span.end;
    row.device = static_cast<int32_t>(process), row.resource = static_cast<int32_t>(lane);
    return row;
  }

  // Viewers draw an arrow from a call to its work.
  void tie(GenericTraceActivity& row, uint32_t number, bool is_start) {
    row.id = static_cast<int32_t>(number);
    row.linked = owner_of(recording_.calls[number]);
    row.flow.id = number, row.flow.type = kLinkAsyncCpuGpu, row.flow.start = is_start;
    row.addMetadata("correlation", std::to_string(number));
  }

  void add_calls() {
    std::set<uint32_t> with_work;
    for (const DeviceWork& work : recording_.work) with_work.insert(work.call);
    std::map<uint32_t, int64_t> lanes;  // MUPTI need not number threads as the profiler does.
    for (const auto& [number, call] : recording_.calls) {
      if (const ITraceActivity* owner = owner_of(call)) lanes[call.thread] = owner->resourceId();
    }
    for (const auto& [number, call] : recording_.calls) {
      if (call.name.empty() || !(with_work.contains(number) || may_block(call))) continue;
      const int64_t lane = lanes.try_emplace(call.thread, call.thread).first->second;
      GenericTraceActivity& row =
          add_row(ActivityType::CUDA_RUNTIME, call.name, call.span, processId(), lane);
      row.threadId = static_cast<int32_t>(lane);
      tie(row, number, true);
    }
  }

  void add_work(const DeviceWork& work) {
    GenericTraceActivity& row = add_row(kTypes[work.kind], work.name, work.span, work.device, work.stream);
    tie(row, work.call, false);
    row.addMetadata("device", std::to_string(work.device));
    row.addMetadata("stream", std::to_string(work.stream));
    for (const auto& [name, value] : work.details) row.addMetadata(name, value);
  }

  // On each stream, a `record_function` spans the work that was queued inside it.
  void add_annotations() {
    std::map<std::tuple<const ITraceActivity*, uint32_t, uint32_t>, GenericTraceActivity*> rows;
    for (const DeviceWork& work : recording_.work) {
      const ITraceActivity* annotation = range_of(recording_.calls[work.call], kAnnotation);
      if (!annotation) continue;
      GenericTraceActivity*& row = rows[{annotation, work.device, work.stream}];
      if (!row)
        row = &add_row(ActivityType::GPU_USER_ANNOTATION, annotation->name(), work.span, work.device,
                       work.stream);
      row->id = static_cast<int32_t>(annotation->correlationId());
      row->startTime = std::min(row->startTime, work.span.start);
      row->endTime = std::max(row->endTime, work.span.end);
    }
  }

  void name_lanes(ActivityLogger& logger, int64_t time) const {
    std::map<int64_t, std::set<int64_t>> streams;
    for (const DeviceWork& work : recording_.work) streams[work.device].insert(work.stream);
    for (const auto& [device, numbers] : streams) {
      const std::string process = processName(processId());
      logger.handleDeviceInfo({device, kExceedMaxPid + device, process, "GPU " + std::to_string(device)},
                              time);
      for (int64_t stream : numbers) {
        // Releases of torch differ in the order of these three.
        ResourceInfo lane = {0, 0, 0, "stream " + std::to_string(stream)};
        lane.id = lane.sortIndex = stream, lane.deviceId = device;
        logger.handleResourceInfo(lane, time);
      }
    }
  }

  const std::set<ActivityType> types_;
  Recording recording_;
  getLinkedActivityCallback find_;
  std::unique_ptr<CpuTraceBuffer> rows_ = std::make_unique<CpuTraceBuffer>();
};

class Profiler final : public IActivityProfiler {
 public:
  const std::string& name() const override { return name_; }
  const std::set<ActivityType>& availableActivities() const override { return types_; }

  std::unique_ptr<IActivityProfilerSession> configure(const std::set<ActivityType>& asked,
                                                      const Config&) override {
    const auto is_asked = [&](ActivityType type) { return asked.contains(type); };
    return std::ranges::any_of(types_, is_asked) ? std::make_unique<Session>(asked) : nullptr;
  }

  std::unique_ptr<IActivityProfilerSession> configure(int64_t, int64_t, const std::set<ActivityType>& asked,
                                                      const Config& config) override {
    return configure(asked, config);
  }

 private:
  const std::string name_ = "MUPTI";
  const std::set<ActivityType> types_ = {std::begin(kTypes), std::end(kTypes)};
};

}  // namespace
}  // namespace musabridge

// For the rest of the process.
extern "C" void musabridge_register_tracer() {
  libkineto::api().registerProfilerFactory([] { return std::make_unique<musabridge::Profiler>(); });
}
