// The one-sided workloads must detect a backend that corrupts data, and must run on the simulated
// NICs, which work only within one process.

#include "cli/perf/access.h"

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "cli/perf/carriers.h"
#include "core/bytes.h"

namespace weft::perf {
namespace {

enum class Fault { kNone, kFirstByte, kLastByte };

// Connects two backends in one process. Each side's memory is accessed only from its own Poll.
class Wire {
 public:
  using Errand = std::function<void(const Carrier::Plan&)>;

  void Post(bool to_client, Errand errand) {
    const std::lock_guard guard(mutex_);
    errands_[to_client].push_back(std::move(errand));
  }
  absl::Status Serve(bool client, const Carrier::Plan& plan) {
    std::unique_lock guard(mutex_);
    const std::deque<Errand> errands = std::exchange(errands_[client], {});
    if (errands.empty() && cut_) return absl::CancelledError("the other side has left");
    guard.unlock();
    for (const Errand& errand : errands) errand(plan);
    std::this_thread::yield();
    return absl::OkStatus();
  }
  void Cut() {
    const std::lock_guard guard(mutex_);
    cut_ = true;
  }

 private:
  std::mutex mutex_;
  std::array<std::deque<Errand>, 2> errands_;
  bool cut_ = false;
};

class FaultyCarrier final : public Carrier {
 public:
  FaultyCarrier(Wire& wire, bool client, const Plan& plan, Fault fault)
      : wire_(wire), client_(client), plan_(plan), fault_(fault) {}

  absl::StatusOr<bool> Put(const Transfer& transfer) override { return Write(transfer, 0); }
  absl::StatusOr<bool> PutAndSignal(const Transfer& transfer) override {
    return Write(transfer, 1);
  }
  absl::StatusOr<bool> Get(const Transfer& transfer) override { return Read(transfer, 0); }
  absl::StatusOr<bool> FetchAdd(const Transfer& transfer) override { return Read(transfer, 1); }
  absl::StatusOr<bool> Send(const Transfer& transfer) override {
    plan_.user.OnDone(transfer.slot);
    return SendShort(Carried(transfer.local, fault_));
  }
  absl::StatusOr<bool> SendShort(std::span<const std::byte> message) override {
    wire_.Post(!client_, [bytes = Carried(message, Fault::kNone)](const Plan& there) {
      there.user.OnMessage(bytes);
    });
    return true;
  }
  absl::Status Poll() override { return wire_.Serve(client_, plan_); }

 private:
  static std::vector<std::byte> Carried(std::span<const std::byte> bytes, Fault fault) {
    std::vector<std::byte> copy(bytes.begin(), bytes.end());
    if (fault != Fault::kNone)
      (fault == Fault::kFirstByte ? copy.front() : copy.back()) |= std::byte{0x80};
    return copy;
  }
  static uint64_t& WordOf(const Plan& plan) {
    return *reinterpret_cast<uint64_t*>(plan.memory.data());
  }

  bool Write(const Transfer& transfer, uint64_t addend) {
    wire_.Post(!client_, [=, bytes = Carried(transfer.local, fault_)](const Plan& there) {
      Emit(bytes, &there.memory[transfer.remote_offset]);
      WordOf(there) += addend;
    });
    plan_.user.OnDone(transfer.slot);
    return true;
  }
  bool Read(const Transfer& transfer, uint64_t addend) {
    wire_.Post(!client_, [=, &wire = wire_, client = client_, fault = fault_](const Plan& there) {
      auto bytes =
          Carried(there.memory.subspan(transfer.remote_offset, transfer.local.size()), fault);
      WordOf(there) += addend;
      wire.Post(client, [transfer, bytes](const Plan& here) {
        Emit(bytes, transfer.local.data());
        here.user.OnDone(transfer.slot);
      });
    });
    return true;
  }

  Wire& wire_;
  const bool client_;
  const Plan plan_;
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
  Wire wire;
  return OnBothSides([&](bool client) {
    const auto open = [&](const Carrier::Plan& plan) -> absl::StatusOr<std::unique_ptr<Carrier>> {
      return std::make_unique<FaultyCarrier>(wire, client, plan, fault);
    };
    const auto figure = MeasureAccess(workload, client, {.operations = 21}, open, absl::OkStatus);
    wire.Cut();
    return figure.status();
  });
}

Outcomes OutcomesOf(const Workload& workload, const std::shared_ptr<Node>& node,
                    decltype(&OpenBareCarrier) opener) {
  auto lines = driver::Line::Pair(std::chrono::seconds(30)).value();
  return OnBothSides([&](bool client) {
    driver::Line& line = client ? lines.first : lines.second;
    const auto open = [&](const Carrier::Plan& plan) { return opener(node, 0, line, plan); };
    const auto meet = [&line] { return line.Meet(); };
    return MeasureAccess(workload, client, {.operations = 21}, open, meet).status();
  });
}

TEST(Access, TheFloorAndTheLayerKeepTheNicsRules) {
  // Static, because the process's environment may point into the injector.
  static Log log;
  static Publisher publisher(log);
  const std::shared_ptr<Node> node =
      Node::CreateForOneSided(Publisher::UsersEnvironment(), publisher, log).value();
  for (const char* name : {"put:8:3", "put:20000:3", "get:20000:3", "signal:8", "signal:20000",
                           "atomic:3", "message:300:8", "echo:8"}) {
    SCOPED_TRACE(name);
    EXPECT_EQ(OutcomesOf(ParseWorkload(name).value(), node, OpenBareCarrier), Outcomes());
    EXPECT_EQ(OutcomesOf(ParseWorkload(name).value(), node, OpenLayerCarrier), Outcomes());
  }
  const bool fits = node->outfit().inventory.profile().provider != "efa-direct";
  for (const auto& outcome : OutcomesOf(ParseWorkload("echo:64K").value(), node, OpenBareCarrier)) {
    EXPECT_EQ(outcome.code(), fits ? absl::StatusCode::kOk : absl::StatusCode::kUnimplemented);
  }
}

TEST(Access, EachWorkloadPassesOnlyIfItsDataIsRight) {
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

TEST(Access, AFigureCountsOperationsAndNotTheirDepth) {
  EXPECT_DOUBLE_EQ(FigureOf(ParseWorkload("put:1M:8").value(), 1e-3), 1.048576);
  EXPECT_DOUBLE_EQ(FigureOf(ParseWorkload("stream:1M:8").value(), 1e-3), 8 * 1.048576);
  EXPECT_DOUBLE_EQ(FigureOf(ParseWorkload("message:64:64").value(), 1e-6), 1000);
  EXPECT_DOUBLE_EQ(FigureOf(ParseWorkload("signal:1M").value(), 1e-3), 500);
}

}  // namespace
}  // namespace weft::perf
