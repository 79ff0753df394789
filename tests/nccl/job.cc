#include "tests/nccl/job.h"

#include <cstdlib>
#include <iostream>
#include <numeric>
#include <thread>

#include "tests/nccl/rig/environment.h"
#include "tests/nccl/rig/processes.h"
#include "tests/nccl/topology.h"
#include "tests/sim/control.h"
#include "tests/support/process.h"

namespace weft::nccl_rig {
namespace {

constexpr size_t kLogTail = 6 * kKiB;

std::string VariableOrEmpty(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): before any thread starts
  return value != nullptr ? value : "";
}

std::vector<int> Iota(int count) {
  std::vector<int> numbers(static_cast<size_t>(count));
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Library& LoadNccl(const Gpus& gpus, const Variables& variables, const DebugLog& log) {
  SelectWeft();
  log.Capture();
  for (const auto& [name, value] : variables) SetVariable(name, value);
  return *Must(Library::Load(NcclUnderTest(), gpus));
}

void PrintTail(const DebugLog& log) {
  const std::string text = log.Text();
  std::cerr << "--- The end of a log of NCCL ---\n"
            << text.substr(text.size() - std::min(text.size(), kLogTail));
}

// Forks, because the probe moves its process into another namespace.
bool CanMakeNetworks() {
  driver::ChildProcess probe = Must(driver::ChildProcess::Fork(&test::Network::Probe));
  return probe.Await(test::kHangTimeout).ok();
}

void RunProcesses(const TcpJob& job, const std::function<void(const TcpRank&)>& body) {
  test::Network network(static_cast<size_t>(job.hosts), job.rails);
  Rendezvous rendezvous = Must(Rendezvous::Create());
  const std::vector<int> all_ranks = Iota(job.hosts * job.gpus_per_host);
  std::vector<DebugLog> logs;
  std::vector<driver::ChildProcess> ranks;
  std::optional<driver::ChildProcess> victim;
  for (const int number : all_ranks) {
    const DebugLog& log = logs.emplace_back(Must(DebugLog::Create()));
    const auto run = [&](driver::BootstrapSocket&) {
      const auto host = static_cast<size_t>(number / job.gpus_per_host);
      network.Enter(host);
      SetVariable("NCCL_HOSTID", test::Network::HostName(host));
      Library& library = LoadNccl({.per_host = job.gpus_per_host}, job.variables, log);
      CudaRuntime::Get().SetDevice(number % job.gpus_per_host);
      body({{number, all_ranks, library, rendezvous, log}, host, network});
    };
    driver::ChildProcess child = test::ChildTest::Start(run).child;
    number == job.killed_rank ? victim.emplace(std::move(child))
                              : ranks.emplace_back(std::move(child));
  }
  const absl::Status ended = AwaitAll(ranks);
  if (!ended.ok()) std::ranges::for_each(logs, PrintTail);
  Must(ended);
  if (victim) {
    EXPECT_THAT(test::ErrorOf(victim->Await(test::kHangTimeout)), testing::EndsWith("signal 9"));
  }
}

}  // namespace

std::string NcclUnderTest() { return VariableOrEmpty("NCCL_UNDER_TEST"); }

void Rank::DetectDroppedErrors(Communicator& communicator) const {
  if (library.release() >= "2.28") return;
  communicator.SetHealthCheck([this] {
    for (const std::string& line : log.LinesAfter("transport/net.cc:")) {
      if (line.ends_with(absl::StrCat("-> ", ncclRemoteError))) return absl::UnavailableError(line);
    }
    return absl::OkStatus();
  });
}

void TcpJob::Run(const std::function<void(const TcpRank&)>& body) const {
  static const bool kSupported = CanMakeNetworks();
  if (!kSupported) {
    constexpr std::string_view kSkipReason =
        "this needs ip, nft and the right to make network namespaces";
    ASSERT_EQ(VariableOrEmpty("CI"), "") << kSkipReason;
    GTEST_SKIP() << kSkipReason;
  }
  test::RunInChild([&] { RunProcesses(*this, body); });
}

void GpuDirectJob::Run(const std::function<void(const Rank&)>& body,
                       const std::function<void()>& afterwards) const {
  const DebugLog log = Must(DebugLog::Create());
  const auto run = [&](driver::BootstrapSocket&) {
    SetVariable("NCCL_SOCKET_IFNAME", "lo");
    SetVariable("WEFT_DISABLE_GDR", "0");
    std::vector<std::string> nics;
    for (const int gpu : Iota(gpus_per_host)) {
      nics.push_back(absl::StrCat(VariableOrEmpty("NIC_PREFIX"), gpu));
    }
    SetVariable("SIM_NICS", absl::StrCat(nics.size()));
    // Like the EFAs of a p5, the NICs guarantee the in-order writes that LL128 needs.
    for (const int nic : Iota(gpus_per_host)) {
      sim::Simulator().SetInjectedErrors(nic, {.in_order_128 = false});
    }
    SetVariable("NCCL_TOPO_FILE", WriteTopology(nics));
    Library& library = LoadNccl({gpus_per_host, hosts, true, dma_buf}, variables, log);
    Rendezvous rendezvous = Must(Rendezvous::Create());
    const std::vector<int> all_ranks = Iota(hosts * gpus_per_host);
    std::vector<std::jthread> ranks;
    ranks.reserve(all_ranks.size());
    for (const int number : all_ranks) {
      // An exception ends the process, and with it the ranks that would wait for this one.
      ranks.emplace_back([&, number] {
        CudaRuntime::Get().SetDevice(number);
        body({number, all_ranks, library, rendezvous, log});
      });
    }
    ranks.clear();
    afterwards();
  };
  const absl::Status ended = test::ChildTest::Start(run).child.Await(2 * test::kHangTimeout);
  if (!ended.ok()) PrintTail(log);
  Must(ended);
}

}  // namespace weft::nccl_rig
