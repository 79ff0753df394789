#include "bench/idle/crowds.h"

#include <csignal>
#include <list>
#include <thread>
#include <vector>

#include "cli/driver/child.h"
#include "cli/perf/lane.h"
#include "cli/perf/side.h"

namespace weft::bench {
namespace {

using driver::Child;
using driver::Line;
using driver::Rank;
using perf::Side;

class Comms final : public Crowd {
 public:
  absl::Status Add(Rank& rank, size_t count) override {
    WEFT_ASSIGN_OR_RETURN(auto lanes, perf::LanesToSelf(rank, count, 64));
    return perf::Flow(lanes_.emplace_back(std::move(lanes)), 1);
  }

 private:
  std::list<std::vector<perf::Lane>> lanes_;
};

class Registrations final : public Crowd {
 public:
  absl::Status Add(Rank& rank, size_t count) override {
    const size_t page = Pages::PageSize();
    WEFT_ASSIGN_OR_RETURN(Pages pages, Pages::Map(count * page));
    WEFT_ASSIGN_OR_RETURN(auto lanes, perf::LanesToSelf(rank, 1, 64));
    const Batch& batch = batches_.emplace_back(Batch{std::move(pages), std::move(lanes)});
    for (size_t i = 0; i < count; ++i) {
      void* handle = nullptr;
      WEFT_RETURN_IF_ERROR(driver::StatusOf(
          "regMr",
          rank.plugin().Register(batch.lanes.front().comm(), &batch.pages.bytes()[i * page], page,
                                 nccl::kHostMemory, &handle)));
    }
    return absl::OkStatus();
  }

 private:
  struct Batch {
    Pages pages;
    std::vector<perf::Lane> lanes;
  };

  std::list<Batch> batches_;
};

class Peers final : public Crowd {
 public:
  // Small enough to stay within the file descriptor limit, and for one progress thread to keep up.
  static constexpr size_t kRanksPerProcess = 250;

  absl::Status Fork(const std::string& plugin) {
    WEFT_ASSIGN_OR_RETURN(auto ends, Line::Pair(std::chrono::hours(1)));
    WEFT_ASSIGN_OR_RETURN(Child child, Child::Fork([&] { return Serve(plugin, ends.second); }));
    hosts_.push_back(std::make_unique<Host>(Host{std::move(child), std::move(ends.first)}));
    return absl::OkStatus();
  }

  // Stops the peers' processes afterwards, since peers on other hosts would use none of our cores.
  absl::Status Add(Rank& rank, size_t count) override {
    for (const auto& host : hosts_) kill(host->child.process(), SIGCONT);
    for (; count != 0; --count) {
      const size_t index = sides_.size() / kRanksPerProcess;
      Line& line = hosts_.at(index)->line;
      WEFT_RETURN_IF_ERROR(line.Meet());
      WEFT_ASSIGN_OR_RETURN(auto side, Side::Join(rank, line, true, {}));
      sides_.push_back(std::move(side));
      if (index >= 2) kill(hosts_[index - 2]->child.process(), SIGSTOP);
    }
    // Time for the last acknowledgements.
    std::this_thread::sleep_for(std::chrono::seconds(1));
    for (const auto& host : hosts_) kill(host->child.process(), SIGSTOP);
    return absl::OkStatus();
  }

 private:
  struct Host {
    Child child;
    Line line;
  };

  // Creates one more rank at each barrier, until the process is killed.
  static absl::Status Serve(const std::string& plugin, Line& line) {
    // Otherwise tcp touches 16 MiB for each rank.
    driver::SetDefaultVariable("FI_TCP_MAX_RX_SIZE", "128");
    std::vector<std::unique_ptr<Rank>> ranks;
    std::vector<std::unique_ptr<Side>> sides;
    while (true) {
      WEFT_RETURN_IF_ERROR(line.Meet());
      WEFT_ASSIGN_OR_RETURN(ranks.emplace_back(), Rank::Start(plugin));
      WEFT_ASSIGN_OR_RETURN(sides.emplace_back(), Side::Join(*ranks.back(), line, false, {}));
    }
  }

  std::vector<std::unique_ptr<Host>> hosts_;
  std::vector<std::unique_ptr<Side>> sides_;
};

}  // namespace

std::unique_ptr<Crowd> CrowdOfComms() { return std::make_unique<Comms>(); }

std::unique_ptr<Crowd> CrowdOfRegistrations() { return std::make_unique<Registrations>(); }

absl::StatusOr<std::unique_ptr<Crowd>> CrowdOfPeers(const std::string& plugin, size_t most) {
  auto peers = std::make_unique<Peers>();
  for (size_t room = 0; room < most; room += Peers::kRanksPerProcess) {
    WEFT_RETURN_IF_ERROR(peers->Fork(plugin));
  }
  return peers;
}

}  // namespace weft::bench
