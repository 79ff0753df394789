#include "nccl_api/gin/all_gather.h"

#include <array>
#include <optional>
#include <utility>

#include "tests/onesided/fixture.h"

namespace weft::gin {
namespace {

TEST(AllGather, FailsOnAMessageOfAnUnknownKindOrOp) {
  onesided::TestRuntime runtime;
  Log log;
  for (const auto& [kind, op] : {std::pair(1, 3), {0, 0}, {5, 0}}) {
    // Declared first, as the transport calls its handler until it has closed.
    std::optional<AllGather> storage;
    const auto ours = runtime.Open();
    const auto theirs = runtime.Open();
    const auto ignore = [](void*, onesided::Peer*, onesided::Tag, std::span<std::byte>) {};
    test::Must(theirs->SetHandler(0, {ignore}));
    const std::array peers = {&AddPeer(*ours, ours->worker_address()),
                              &AddPeer(*ours, theirs->worker_address())};
    AllGather& all_gather = storage.emplace(*ours, peers, 0U, 0U, Duration::zero(), log);
    all_gather.Begin(CollectiveOp::kConnect, std::string());

    // Rank 1's header for round 0.
    std::array<uint8_t, 24> header{};
    header[16] = 1;
    header[20] = static_cast<uint8_t>(kind);
    header[21] = static_cast<uint8_t>(op);
    onesided::Peer& target = AddPeer(*theirs, ours->worker_address());
    bool sent = false;
    absl::Status result;
    test::Eventually([&] {
      sent = sent || test::Must(theirs->SendImmediate(target, 0, BytesOf(header), {})) ==
                         onesided::Outcome::kDone;
      theirs->Progress();
      ours->Progress();
      const auto step = all_gather.Step(Clock::now());
      if (step) result = step->status();
      return step.has_value();
    });
    EXPECT_EQ(test::ErrorOf(result), "rank 1 has sent a malformed message");
  }
}

}  // namespace
}  // namespace weft::gin
