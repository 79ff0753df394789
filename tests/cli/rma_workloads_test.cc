// The one-sided workloads must detect a backend that corrupts data, and must run on the simulated
// NICs, which work only within one process.

#include "cli/perf/rma_workloads.h"

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "cli/perf/backends.h"
#include "core/bytes.h"

namespace weft::perf {
namespace {

enum class Fault { kNone, kFirstByte, kLastByte };

// Connects two backends in one process. Each side's memory is accessed only from its own Poll.
class Loopback {
 public:
  using Action = std::function<void(const RmaBackend::Params&)>;

  void Post(bool to_client, Action action) {
    const std::lock_guard guard(mutex_);
    actions_[to_client].push_back(std::move(action));
  }
  absl::Status RunPending(bool client, const RmaBackend::Params& plan) {
    std::unique_lock guard(mutex_);
    const std::deque<Action> actions = std::exchange(actions_[client], {});
    if (actions.empty() && closed_) return absl::CancelledError("the other side has left");
    guard.unlock();
    for (const Action& action : actions) action(plan);
    std::this_thread::yield();
    return absl::OkStatus();
  }
  void Close() {
    const std::lock_guard guard(mutex_);
    closed_ = true;
  }

 private:
  std::mutex mutex_;
  std::array<std::deque<Action>, 2> actions_;
  bool closed_ = false;
};

class FaultyBackend final : public RmaBackend {
 public:
  FaultyBackend(Loopback& loopback, bool client, const Params& plan, Fault fault)
      : loopback_(loopback), client_(client), plan_(plan), fault_(fault) {}

  absl::StatusOr<bool> Put(const Transfer& transfer) override { return Write(transfer, 0); }
  absl::StatusOr<bool> PutAndSignal(const Transfer& transfer) override {
    return Write(transfer, 1);
  }
  absl::StatusOr<bool> Get(const Transfer& transfer) override { return Read(transfer, 0); }
  absl::StatusOr<bool> FetchAdd(const Transfer& transfer) override { return Read(transfer, 1); }
  absl::StatusOr<bool> Send(const Transfer& transfer) override {
    plan_.handler.OnDone(transfer.slot);
    return SendShort(CopyWithFault(transfer.local, fault_));
  }
  absl::StatusOr<bool> SendShort(std::span<const std::byte> message) override {
    loopback_.Post(!client_, [bytes = CopyWithFault(message, Fault::kNone)](const Params& remote) {
      remote.handler.OnMessage(bytes);
    });
    return true;
  }
  absl::Status Poll() override { return loopback_.RunPending(client_, plan_); }

 private:
  static std::vector<std::byte> CopyWithFault(std::span<const std::byte> bytes, Fault fault) {
    std::vector<std::byte> copy(bytes.begin(), bytes.end());
    if (fault != Fault::kNone)
      (fault == Fault::kFirstByte ? copy.front() : copy.back()) ^= std::byte{0x80};
    return copy;
  }
  static uint64_t& WordOf(const Params& plan) {
    return *reinterpret_cast<uint64_t*>(plan.memory.data());
  }

  bool Write(const Transfer& transfer, uint64_t addend) {
    loopback_.Post(!client_,
                   [=, bytes = CopyWithFault(transfer.local, fault_)](const Params& remote) {
                     WriteBytes(bytes, &remote.memory[transfer.remote_offset]);
                     WordOf(remote) += addend;
                   });
    plan_.handler.OnDone(transfer.slot);
    return true;
  }
  bool Read(const Transfer& transfer, uint64_t addend) {
    loopback_.Post(!client_, [=, &loopback = loopback_, client = client_,
                              fault = fault_](const Params& remote) {
      auto bytes = CopyWithFault(
          remote.memory.subspan(transfer.remote_offset, transfer.local.size()), fault);
      WordOf(remote) += addend;
      loopback.Post(client, [transfer, bytes](const Params& local) {
        WriteBytes(bytes, transfer.local.data());
        local.handler.OnDone(transfer.slot);
      });
    });
    return true;
  }

  Loopback& loopback_;
  const bool client_;
  const Params plan_;
  const Fault fault_;
};

// The client's status, then the server's.
using Outcomes = std::array<absl::Status, 2>;

Outcomes OnBothSides(absl::FunctionRef<absl::Status(bool client)> run) {
  Outcomes outcomes;
  std::thread server([&] { outcomes[1] = run(false); });
  outcomes[0] = run(true);
  server.join();
  return outcomes;
}

Outcomes OutcomesOf(const Workload& workload, Fault fault) {
  Loopback loopback;
  return OnBothSides([&](bool client) {
    const auto open =
        [&](const RmaBackend::Params& plan) -> absl::StatusOr<std::unique_ptr<RmaBackend>> {
      return std::make_unique<FaultyBackend>(loopback, client, plan, fault);
    };
    const auto figure = MeasureRma(workload, client, {.operations = 21}, open, absl::OkStatus);
    loopback.Close();
    return figure.status();
  });
}

Outcomes OutcomesOf(const Workload& workload, const std::shared_ptr<Runtime>& runtime,
                    decltype(&OpenRawOfiBackend) opener) {
  auto sockets = driver::BootstrapSocket::CreatePair(std::chrono::seconds(30)).value();
  return OnBothSides([&](bool client) {
    driver::BootstrapSocket& socket = client ? sockets.first : sockets.second;
    const auto open = [&](const RmaBackend::Params& plan) {
      return opener(runtime, 0, socket, plan);
    };
    const auto barrier = [&socket] { return socket.Barrier(); };
    return MeasureRma(workload, client, {.operations = 21}, open, barrier).status();
  });
}

TEST(RmaWorkloads, BothBackendsFollowTheProvidersRules) {
  // Static, because the process's environment may point into the injector.
  static Log log;
  static EnvInjector injector(log);
  const std::shared_ptr<Runtime> runtime =
      Runtime::CreateForOneSided(EnvInjector::UserEnvironment(), injector, log).value();
  for (const char* name : {"put:8:3", "put:20000:3", "get:20000:3", "signal:8", "signal:20000",
                           "atomic:3", "message:300:8", "echo:8"}) {
    SCOPED_TRACE(name);
    EXPECT_EQ(OutcomesOf(ParseWorkload(name).value(), runtime, OpenRawOfiBackend), Outcomes());
    EXPECT_EQ(OutcomesOf(ParseWorkload(name).value(), runtime, OpenWeftBackend), Outcomes());
  }
  const bool fits = runtime->resources().nic_list.profile().provider != "efa-direct";
  for (const auto& outcome :
       OutcomesOf(ParseWorkload("echo:64K").value(), runtime, OpenRawOfiBackend)) {
    EXPECT_EQ(outcome.code(), fits ? absl::StatusCode::kOk : absl::StatusCode::kUnimplemented);
  }
}

TEST(RmaWorkloads, EachWorkloadPassesOnlyIfItsDataIsRight) {
  for (const char* name :
       {"put:40:3", "get:40:3", "signal:40", "atomic:3", "message:40:3", "echo:40"}) {
    SCOPED_TRACE(name);
    const Workload workload = ParseWorkload(name).value();
    EXPECT_EQ(OutcomesOf(workload, Fault::kNone), Outcomes());
    for (const Fault fault : {Fault::kFirstByte, Fault::kLastByte}) {
      const auto [client, server] = OutcomesOf(workload, fault);
      EXPECT_TRUE(absl::IsDataLoss(client) || absl::IsDataLoss(server)) << client << ", " << server;
    }
  }
}

TEST(RmaWorkloads, AFigureCountsOperationsAndNotTheirDepth) {
  EXPECT_DOUBLE_EQ(ToWorkloadUnit(ParseWorkload("put:1M:8").value(), 1e-3), 1.048576);
  EXPECT_DOUBLE_EQ(ToWorkloadUnit(ParseWorkload("stream:1M:8").value(), 1e-3), 8 * 1.048576);
  EXPECT_DOUBLE_EQ(ToWorkloadUnit(ParseWorkload("message:64:64").value(), 1e-6), 1000);
  EXPECT_DOUBLE_EQ(ToWorkloadUnit(ParseWorkload("signal:1M").value(), 1e-3), 500);
}

}  // namespace
}  // namespace weft::perf
