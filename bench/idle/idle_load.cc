#include "bench/idle/idle_load.h"

#include <csignal>
#include <list>
#include <thread>
#include <vector>

#include "cli/driver/child_process.h"
#include "cli/perf/bench_side.h"
#include "cli/perf/message_ring.h"

namespace weft::bench {
namespace {

using driver::BootstrapSocket;
using driver::ChildProcess;
using driver::Rank;
using perf::BenchSide;

class IdleComms final : public IdleLoad {
 public:
  absl::Status Add(Rank& rank, size_t count) override {
    WEFT_ASSIGN_OR_RETURN(auto rings, perf::CreateLoopbackRings(rank, count, 64));
    return perf::RunRings(rings_.emplace_back(std::move(rings)), 1);
  }

 private:
  std::list<std::vector<perf::MessageRing>> rings_;
};

class IdleRegistrations final : public IdleLoad {
 public:
  absl::Status Add(Rank& rank, size_t count) override {
    const size_t page = MappedPages::PageSize();
    WEFT_ASSIGN_OR_RETURN(MappedPages pages, MappedPages::Map(count * page));
    WEFT_ASSIGN_OR_RETURN(auto rings, perf::CreateLoopbackRings(rank, 1, 64));
    const Batch& batch = batches_.emplace_back(Batch{std::move(pages), std::move(rings)});
    for (size_t i = 0; i < count; ++i) {
      void* handle = nullptr;
      WEFT_RETURN_IF_ERROR(driver::StatusOf(
          "regMr",
          rank.plugin().Register(batch.rings.front().comm(), &batch.pages.bytes()[i * page], page,
                                 nccl::kPtrHost, &handle)));
    }
    return absl::OkStatus();
  }

 private:
  struct Batch {
    MappedPages pages;
    std::vector<perf::MessageRing> rings;
  };

  std::list<Batch> batches_;
};

class IdlePeers final : public IdleLoad {
 public:
  // Small enough to stay within the file descriptor limit, and for one progress thread to keep up.
  static constexpr size_t kRanksPerProcess = 250;

  absl::Status Fork(const std::string& plugin) {
    WEFT_ASSIGN_OR_RETURN(auto ends, BootstrapSocket::CreatePair(std::chrono::hours(1)));
    WEFT_ASSIGN_OR_RETURN(ChildProcess child,
                          ChildProcess::Fork([&] { return Serve(plugin, ends.second); }));
    processes_.push_back(
        std::make_unique<PeerProcess>(PeerProcess{std::move(child), std::move(ends.first)}));
    return absl::OkStatus();
  }

  // Stops the peers' processes afterwards, since peers on other hosts would use none of our cores.
  absl::Status Add(Rank& rank, size_t count) override {
    for (const auto& process : processes_) process->child.Signal(SIGCONT);
    for (; count != 0; --count) {
      const size_t index = sides_.size() / kRanksPerProcess;
      BootstrapSocket& bootstrap = processes_.at(index)->bootstrap;
      WEFT_RETURN_IF_ERROR(bootstrap.Barrier());
      WEFT_ASSIGN_OR_RETURN(auto side, BenchSide::Create(rank, bootstrap, true, {}));
      sides_.push_back(std::move(side));
      if (index >= 2) processes_[index - 2]->child.Signal(SIGSTOP);
    }
    // Time for the last acknowledgements.
    std::this_thread::sleep_for(std::chrono::seconds(1));
    for (const auto& process : processes_) process->child.Signal(SIGSTOP);
    return absl::OkStatus();
  }

 private:
  struct PeerProcess {
    ChildProcess child;
    BootstrapSocket bootstrap;
  };

  // Creates one more rank at each barrier, until the process is killed.
  static absl::Status Serve(const std::string& plugin, BootstrapSocket& bootstrap) {
    // Otherwise tcp touches 16 MiB for each rank.
    driver::SetDefaultVariable("FI_TCP_MAX_RX_SIZE", "128");
    std::vector<std::unique_ptr<Rank>> ranks;
    std::vector<std::unique_ptr<BenchSide>> sides;
    while (true) {
      WEFT_RETURN_IF_ERROR(bootstrap.Barrier());
      WEFT_ASSIGN_OR_RETURN(ranks.emplace_back(), Rank::Create(plugin));
      WEFT_ASSIGN_OR_RETURN(sides.emplace_back(),
                            BenchSide::Create(*ranks.back(), bootstrap, false, {}));
    }
  }

  std::vector<std::unique_ptr<PeerProcess>> processes_;
  std::vector<std::unique_ptr<BenchSide>> sides_;
};

}  // namespace

std::unique_ptr<IdleLoad> CreateIdleComms() { return std::make_unique<IdleComms>(); }

std::unique_ptr<IdleLoad> CreateIdleRegistrations() {
  return std::make_unique<IdleRegistrations>();
}

absl::StatusOr<std::unique_ptr<IdleLoad>> CreateIdlePeers(const std::string& plugin,
                                                          size_t max_count) {
  auto peers = std::make_unique<IdlePeers>();
  for (size_t capacity = 0; capacity < max_count; capacity += IdlePeers::kRanksPerProcess) {
    WEFT_RETURN_IF_ERROR(peers->Fork(plugin));
  }
  return peers;
}

}  // namespace weft::bench
