#include "records.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

namespace musa::emulator {
namespace {

struct Waiting {
  std::mutex mutex;
  std::vector<Record> records;
  MUpti_BuffersCallbackRequestFunc request = nullptr;
  MUpti_BuffersCallbackCompleteFunc complete = nullptr;
}& waiting = *new Waiting;

}  // namespace

void add_record(const Record& record) {
  std::lock_guard lock(waiting.mutex);
  waiting.records.push_back(record);
}

}  // namespace musa::emulator

using namespace musa::emulator;

MUptiResult muptiActivityRegisterCallbacks(MUpti_BuffersCallbackRequestFunc request,
                                           MUpti_BuffersCallbackCompleteFunc complete) {
  if (!request || !complete) return MUPTI_ERROR_INVALID_PARAMETER;
  waiting.request = request, waiting.complete = complete;
  return begin_recording();
}

MUptiResult muptiActivityFlushAll(uint32_t) {
  if (!waiting.request) return MUPTI_ERROR_UNKNOWN;
  if (const MUptiResult error = collect_records()) return error;
  std::unique_lock lock(waiting.mutex);
  const std::vector<Record> records = std::exchange(waiting.records, {});
  lock.unlock();
  for (size_t done = 0; done < records.size();) {
    uint8_t* buffer = nullptr;
    size_t size = 0, most = 0;
    waiting.request(&buffer, &size, &most);
    const size_t count = std::min({records.size() - done, size / sizeof(Record), most ? most : SIZE_MAX});
    if (!buffer || !count) return MUPTI_ERROR_INVALID_PARAMETER;
    std::memcpy(buffer, &records[done], count * sizeof(Record));
    waiting.complete(nullptr, 0, buffer, size, count * sizeof(Record));
    done += count;
  }
  return MUPTI_SUCCESS;
}

MUptiResult muptiActivityGetNextRecord(uint8_t* buffer, size_t valid_size, MUpti_Activity** record) {
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + sizeof(Record) : buffer;
  if (next >= buffer + valid_size) return MUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<MUpti_Activity*>(next);
  return MUPTI_SUCCESS;
}
