// Sends records, writes and tagged messages to a worker's established comms, between API calls.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tests/fuzz/fuzz_case.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using enum weft::fuzz::FuzzCase::Step;
  static constexpr std::array kSteps = {kRecord, kData,    kSend,    kReceive, kTest,   kRecord,
                                        kData,   kSend,    kReceive, kTest,    kRecord, kRecord,
                                        kRecord, kReceive, kTest,    kRare};
  weft::fuzz::Input input(std::as_bytes(std::span(data, size)));
  weft::fuzz::FuzzCase fuzz_case(input);
  fuzz_case.Establish();
  fuzz_case.Run(kSteps);
  return 0;
}
