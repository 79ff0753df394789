// Starts and ends a job over and over, and counts the ranks that get through their finalize.
// In each cycle every rank inits, opens a comm to and from every other, and sends one message on
// each. Then all end at once.

#include <malloc.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "absl/strings/str_format.h"
#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

using driver::BootstrapSocket;
using TestComms = std::vector<std::unique_ptr<TestComm>>;

constexpr size_t kSmall = 64;
// Above the eager limit, so an abort catches the rendezvous at one of several stages.
constexpr size_t kLarge = 128 * kKiB;
constexpr size_t kInFlight = 4;

struct Options {
  size_t ranks = 4;
  size_t cycles = 10;
  bool abort = false;
};

// Returns the send comms to all other ranks, followed by the receive comms from them.
TestComms ConnectAll(const Options& options, TestRank& rank, BootstrapSocket& parent) {
  const size_t peers = options.ranks - 1;
  std::vector<ListenResult> listeners;
  listeners.reserve(peers);
  while (listeners.size() < peers) {
    Must(parent.Write(listeners.emplace_back(rank.Listen()).handle));
  }
  std::vector<Handle> handles = Must(parent.ReadAll<Handle>(peers));
  std::vector<void*> comms(2 * peers);
  Eventually([&] {
    for (size_t i = 0; i < peers; ++i) {
      void*& sender = comms[i];
      void*& receiver = comms[peers + i];
      if (sender == nullptr) Must(rank.plugin().Connect(rank.device(), &handles[i], &sender));
      if (receiver == nullptr) Must(rank.plugin().Accept(listeners[i].listener, &receiver));
    }
    return std::ranges::count(comms, nullptr) == 0;
  });
  for (const ListenResult& listening : listeners)
    Must(rank.plugin().CloseListen(listening.listener));
  TestComms ends;
  for (void* comm : comms) {
    ends.push_back(rank.WrapComm(comm, ends.size() < peers, options.abort ? kLarge : kSmall));
  }
  return ends;
}

void ExchangeMessages(const TestComms& ends, uint64_t seed) {
  std::vector<void*> requests;
  for (const auto& end : ends) {
    requests.push_back(end->sending() ? end->Send(0, kSmall, seed) : end->Post(0, kSmall));
  }
  for (size_t i = 0; i < ends.size(); ++i) {
    EXPECT_EQ(ends[i]->Complete(requests[i]), kSmall);
    EXPECT_TRUE(ends[i]->HasPattern(0, kSmall, seed));
  }
}

void LeaveRequestsInFlight(const TestComms& ends) {
  for (size_t i = 0; i < kInFlight; ++i) {
    for (const auto& end : ends) {
      void* request = nullptr;
      // A faster peer may have aborted already.
      EXPECT_THAT(end->TryPost(0, kLarge, &request),
                  testing::AnyOf(Result::kSuccess, Result::kRemoteError));
      if (request != nullptr) end->Test(request);
    }
  }
}

void RunRank(const Options& options, BootstrapSocket& parent) {
  for (size_t cycle = 1; cycle <= options.cycles; ++cycle) {
    {
      TestRank rank;
      const TestComms ends = ConnectAll(options, rank, parent);
      ExchangeMessages(ends, cycle);
      Must(parent.Barrier());
      if (options.abort) LeaveRequestsInFlight(ends);
    }
    const std::vector<std::string> warnings = TakeWarnings();
    EXPECT_TRUE(options.abort || warnings.empty()) << testing::PrintToString(warnings);
    if (testing::Test::HasFailure()) return;
    Must(parent.Barrier());
  }
}

// Rank r's listener i is for rank r + 1 + i, round the ring.
void ExchangeHandles(std::vector<ChildTest>& ranks) {
  const size_t count = ranks.size();
  std::vector<std::vector<Handle>> handles(count);
  for (size_t from = 0; from < count; ++from) {
    for (size_t i = 1; i < count; ++i) {
      handles[(from + i) % count].push_back(Must(ranks[from].socket.Read<Handle>()));
    }
  }
  for (size_t to = 0; to < count; ++to) Must(ranks[to].socket.WriteAll(handles[to]));
}

void ReleaseTogether(std::vector<ChildTest>& ranks) {
  for (const ChildTest& rank : ranks) rank.socket.WaitReadable(kHangTimeout);
  for (ChildTest& rank : ranks) Must(rank.socket.Barrier());
}

void ReportDeaths(std::vector<ChildTest>& ranks) {
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (ranks[i].child.pid() == 0 || !ranks[i].socket.peer_closed()) continue;
    absl::PrintF("rank %d: %s\n", i, ErrorOf(ranks[i].child.Await(kHangTimeout)));
  }
}

bool RunJob(const Options& options) {
  std::vector<ChildTest> ranks;
  ranks.reserve(options.ranks);
  while (ranks.size() < options.ranks) {
    ranks.push_back(ChildTest::Start([&](BootstrapSocket& parent) { RunRank(options, parent); }));
  }
  const Instant start = Clock::now();
  size_t endings = 0;
  bool passed = true;
  try {
    for (size_t cycle = 0; cycle < options.cycles; ++cycle) {
      ExchangeHandles(ranks);
      ReleaseTogether(ranks);
      for (ChildTest& rank : ranks) {
        Must(rank.socket.Barrier());
        ++endings;
      }
    }
    for (ChildTest& rank : ranks) rank.Finish();
  } catch (const std::exception& error) {
    absl::PrintF("%s\n", error.what());
    ReportDeaths(ranks);
    passed = false;
  }
  absl::PrintF("%s %d %s endings of %d ranks, in %.0f s\n", passed ? "Passed:" : "FAILED after",
               endings, options.abort ? "aborted" : "clean", options.ranks,
               std::chrono::duration<double>(Clock::now() - start).count());
  return passed;
}

}  // namespace
}  // namespace weft::test

int main(int argc, char** argv) try {
  weft::test::Options options;
  CLI::App app("Starts and ends a job over and over, and counts the ranks' endings.");
  app.option_defaults()->always_capture_default();
  app.add_option("--ranks", options.ranks, "Processes in the job")->check(CLI::Range(2, 64));
  app.add_option("--cycles", options.cycles, "How often each rank inits and finalizes")
      ->check(CLI::Range(1, 1'000'000));
  app.add_flag("--abort", options.abort, "End with requests in flight");
  CLI11_PARSE(app, argc, argv);
  // Overwrites freed memory, to expose uses after free.
  mallopt(M_PERTURB, 0xa5);  // NOLINT(concurrency-mt-unsafe): there is one thread
  return weft::test::RunJob(options) ? 0 : 1;
} catch (const std::exception& error) {
  absl::FPrintF(stderr, "endings: %s\n", error.what());
  return 1;
}
