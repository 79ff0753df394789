// Sends packets, hellos and handshake records to a worker while it listens and connects, and uses
// any comm that results.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tests/fuzz/scene.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using enum weft::fuzz::Scene::Step;
  static constexpr std::array kMenu = {kHello,  kWelcome, kPacket, kHandshake, kListen,    kDial,
                                       kHello,  kWelcome, kPacket, kHandshake, kHandshake, kRestart,
                                       kRecord, kData,    kSend,   kReceive,   kTest,      kRare};
  weft::fuzz::Input input(std::as_bytes(std::span(data, size)));
  weft::fuzz::Scene scene(input);
  scene.Play(kMenu);
  return 0;
}
