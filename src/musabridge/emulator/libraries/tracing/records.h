// The emulated MUPTI's records, which wait here for a flush.
#pragma once

#include <mupti.h>

namespace musa::emulator {

union Record {
  MUpti_Activity any;
  MUpti_ActivityKernel6 kernel;
  MUpti_ActivityMemcpy4 copy;
  MUpti_ActivityMemset3 fill;
  MUpti_ActivityAPI call;
  MUpti_ActivityExternalCorrelation correlation;
};

void add_record(const Record& record);

// Each platform defines these.
MUptiResult begin_recording();
MUptiResult collect_records();

}  // namespace musa::emulator
