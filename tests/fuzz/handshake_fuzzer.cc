// Sends packets, hellos and handshake records to a worker while it listens and connects, and uses
// any comm that results.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tests/fuzz/fuzz_case.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using enum weft::fuzz::FuzzCase::Step;
  static constexpr std::array kSteps = {
      kHello,     kHelloAck,  kPacket,  kHandshake, kListen, kConnect, kHello,   kHelloAck, kPacket,
      kHandshake, kHandshake, kRestart, kRecord,    kData,   kSend,    kReceive, kTest,     kRare};
  weft::fuzz::Input input(std::as_bytes(std::span(data, size)));
  weft::fuzz::FuzzCase fuzz_case(input);
  fuzz_case.Run(kSteps);
  return 0;
}
