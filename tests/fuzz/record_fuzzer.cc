// Sends records, writes and tagged messages to a worker's established comms, between API calls.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tests/fuzz/scene.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using enum weft::fuzz::Scene::Step;
  static constexpr std::array kMenu = {kRecord, kData,    kSend,    kReceive, kTest,   kRecord,
                                       kData,   kSend,    kReceive, kTest,    kRecord, kRecord,
                                       kRecord, kReceive, kTest,    kRare};
  weft::fuzz::Input input(std::as_bytes(std::span(data, size)));
  weft::fuzz::Scene scene(input);
  scene.Establish();
  scene.Play(kMenu);
  return 0;
}
