#include "tests/fuzz/fuzz_case.h"

#include <algorithm>

#include "core/check.h"
#include "core/hash.h"
#include "runtime/teardown.h"

namespace weft::fuzz {
namespace {

using Direction = Direction;

constexpr int kMaxRounds = 1000;
constexpr size_t kMaxConnections = 12;
// Two seconds to reclaim buffers, two for a delivery ack, and one for the disconnect.
constexpr Duration kMaxCloseTime = std::chrono::seconds(5);
// Each wait is just beyond one of the worker's timeouts.
constexpr std::array<Duration, 4> kWaits = {std::chrono::milliseconds(600), std::chrono::seconds(2),
                                            std::chrono::seconds(6), std::chrono::seconds(31)};

}  // namespace

FuzzCase::FuzzCase(Input& input)
    : input_(input), env_(input), honest_peer_(env_), worker_(env_.OpenWorker(env_.rails())) {
  honest_peer_.ConnectWith(worker_);
  const control::ConnectHandle& tested = honest_peer_.tested_handle();
  const control::ConnectHandle& other = honest_peer_.own_handle();
  control_ = std::make_unique<RawControlPlane>(env_, tested, other.worker_id);
  peer_ = std::make_unique<RawPeer>(env_, *control_, std::vector{tested.conn_id, other.conn_id},
                                    RegisterSink());
}

void FuzzCase::Establish() {
  Input honest;
  RawPeer::Connection& outbound = Connect(honest);
  exempt_.push_back({outbound, CompleteHandshake(outbound, honest)});
  RawPeer::Connection& inbound = Listen();
  exempt_.push_back({inbound, CompleteHandshake(inbound, honest)});
  outbound.exempt = inbound.exempt = true;
  Check(exempt_.back().driver.Post({kMaxSize}), "a new comm takes a receive");
  CompleteHandshake(Connect(honest), input_);
  CompleteHandshake(Listen(), input_);
}

void FuzzCase::Run(std::span<const Step> steps) {
  while (!input_.empty()) {
    RunStep(input_.Pick(steps));
    // If the round is skipped, records share a packet or arrive during the worker's next call.
    if (!input_.OneIn(4)) RunRound();
    CheckMemory();
  }
  RunRound();
  Check(worker_.failed() == rails_closed_, "no message makes the worker close its rails");
  if (!rails_closed_) {
    for (const ExemptComm& exempt : exempt_) CheckExempt(exempt);
    honest_peer_.Exchange();
  }
  Shutdown();
  CheckMemory();
}

fabric::RemoteBuffer FuzzCase::RegisterSink() {
  if (!env_.is_rdma()) return {};
  const MrHandle& mr_handle =
      *worker_.resources().mr_table.Register(Direction::kReceive, sink_).value();
  const fabric::MemoryRegion& mr = mr_handle.mrs.front().region();
  return {mr.RemoteAddressOf(sink_.data()), mr.key()};
}

RawPeer::Connection& FuzzCase::Listen() {
  std::array<std::byte, control::kHandleSize> handle{};
  listeners_.push_back(worker_.connections.Listen(handle).value());
  ++conn_ids_made_;
  return peer_->Add(listeners_.back()->conn_id, Direction::kReceive);
}

RawPeer::Connection& FuzzCase::Connect(Input& input) {
  const control::ConnId conn_id{StableHash(BytesOf(++conn_ids_made_))};
  pending_connects_.push_back(control_->HandleFor(conn_id, input));
  CollectComms();
  return peer_->Add(conn_id, Direction::kSend);
}

ApiDriver& FuzzCase::CompleteHandshake(RawPeer::Connection& connection, Input& input) {
  const size_t before = drivers_.size();
  for (int round = 0; !connection.connect_seen && connection.direction == Direction::kSend;
       ++round) {
    Check(round < kMaxRounds, "the worker sends its Connect record");
    RunRound();
  }
  peer_->SendConnectOrAccept(connection, input);
  for (int round = 0; drivers_.size() == before; ++round) {
    Check(round < kMaxRounds, "a proper handshake succeeds");
    RunRound();
  }
  return drivers_.back();
}

void FuzzCase::CollectComms() {
  const auto is_finished = [this](const absl::StatusOr<Comm*>& comm) {
    if (comm.ok() && *comm != nullptr) drivers_.emplace_back(**comm);
    return !comm.ok() || *comm != nullptr;
  };
  std::erase_if(pending_connects_, [&](const control::ConnectHandle& handle) {
    return is_finished(worker_.connections.Connect(handle));
  });
  std::erase_if(listeners_, [&](Listener* listener) {
    if (!is_finished(worker_.connections.Accept(*listener))) return false;
    worker_.connections.Close(*listener);
    return true;
  });
}

void FuzzCase::RunRound() {
  control_->SendPending();
  CollectComms();
  worker_.worker->TryProgress();
  peer_->Poll();
}

void FuzzCase::RunStep(Step step) {
  const bool may_connect = !rails_closed_ && conn_ids_made_ < kMaxConnections;
  switch (step) {
    case Step::kHello:
      return control_->SendHelloPacket(control::PacketKind::kHello, input_);
    case Step::kHelloAck:
      return control_->SendHelloPacket(
          input_.OneIn(16) ? control::PacketKind::kReset : control::PacketKind::kHelloAck, input_);
    case Step::kPacket:
      peer_->SendRecord(input_);
      return control_->SendPacket(input_);
    case Step::kHandshake:
      return peer_->SendHandshake(input_);
    case Step::kRecord:
      return peer_->SendRecord(input_);
    case Step::kData:
      return peer_->SendData(input_);
    case Step::kRestart:
      control_->AnswerHellos(input_.OneIn(2));
      if (input_.OneIn(2)) control_->Restart(input_);
      return;
    case Step::kListen:
      if (may_connect) Listen();
      return;
    case Step::kConnect:
      if (may_connect) Connect(input_);
      return;
    case Step::kSend:
      return Post(Direction::kSend);
    case Step::kReceive:
      return Post(Direction::kReceive);
    case Step::kTest:
      if (ApiDriver* driver = Choose(input_.OneIn(3) ? Direction::kSend : Direction::kReceive);
          driver != nullptr && driver->outstanding() != 0) {
        driver->Test(input_.OneIn(4) ? input_.Below(driver->outstanding()) : 0);
      }
      return;
    case Step::kRare:
      return RunRareStep();
  }
}

void FuzzCase::RunRareStep() {
  ApiDriver* driver = Choose(input_.OneIn(2) ? Direction::kSend : Direction::kReceive);
  // Sent first, because the raw peer cannot run while the worker blocks in a call.
  control_->SendPending();
  switch (input_.Below(6)) {
    case 0:
      if (!rails_closed_) honest_peer_.Exchange();
      return;
    case 1:
      return env_.Sleep(input_.Pick(kWaits));
    case 2:
      return RequestDeliveryAcks(worker_.resources());
    case 3:
      if (listeners_.empty()) return;
      worker_.worker->TryProgress();
      worker_.connections.Close(*listeners_.back());
      return listeners_.pop_back();
    default:
      if (driver != nullptr)
        EndComm(*driver, input_.OneIn(2) ? &ApiDriver::Close : &ApiDriver::Reregister);
  }
}

ApiDriver* FuzzCase::Choose(Direction direction) {
  std::vector<ApiDriver*> choices;
  for (size_t i = exempt_.size(); i < drivers_.size(); ++i) {
    ApiDriver& driver = drivers_[i];
    if (driver.is_open() && driver.comm().direction() == direction) choices.push_back(&driver);
  }
  if (choices.empty()) return nullptr;
  return input_.OneIn(4) ? input_.Pick(choices) : choices.back();
}

void FuzzCase::Post(Direction direction) {
  ApiDriver* driver = Choose(direction);
  if (driver == nullptr) return;
  const bool grouped = direction == Direction::kReceive && input_.OneIn(4);
  std::vector<ApiDriver::Part> parts(grouped ? 1 + input_.Below(env_.protocol_params().max_receives)
                                             : 1);
  for (ApiDriver::Part& part : parts) {
    part = {input_.Size(), input_.Tag(), env_.has_gpu() && input_.OneIn(2)};
  }
  // A burst fills the comm, which would take a long input at one request per step.
  for (int left = input_.OneIn(32) ? 40 : 1; left != 0 && driver->Post(parts);) --left;
}

void FuzzCase::EndComm(ApiDriver& driver, void (ApiDriver::*end)()) {
  Check(worker_.failed() == rails_closed_, "no message makes the worker close its rails");
  const Instant start = Clock::now();
  (driver.*end)();
  Check(Clock::now() - start < kMaxCloseTime, "closing and deregistering end in bounded time");
  rails_closed_ = worker_.failed();
}

void FuzzCase::CheckMemory() const {
  for (const ApiDriver& driver : drivers_) driver.CheckMemory();
  honest_peer_.CheckMemory();
}

void FuzzCase::CheckExempt(const ExemptComm& exempt) {
  if (peer_->may_break_all_comms()) return;
  ApiDriver& driver = exempt.driver;
  const auto message = Pattern(1, kEagerLimit);
  peer_->SatisfyRequest(exempt.connection, message);
  const bool posted = !driver.is_sender() || driver.Post({kMaxSize});
  const auto& failure = driver.comm().peer().failure();
  auto outcome = posted ? ApiDriver::Outcome::kPending : ApiDriver::Outcome::kFailed;
  for (int round = 0; round < kMaxRounds && !failure && outcome == ApiDriver::Outcome::kPending;
       ++round) {
    RunRound();
    outcome = driver.Test();
  }
  Check(!failure, "a record for one comm does not lose the peer");
  Check(outcome == ApiDriver::Outcome::kDone, "a record for one comm does not fail another");
  Check(driver.is_sender() || driver.HasReceived(message), "an exempt comm's data is exact");
}

// The exempt comms and the honest peer's stay open, as a rank's comms may at finalize.
void FuzzCase::Shutdown() {
  for (Listener* listener : listeners_) worker_.connections.Close(*listener);
  for (size_t i = exempt_.size(); i < drivers_.size(); ++i) {
    if (drivers_[i].is_open()) EndComm(drivers_[i], &ApiDriver::Close);
  }
  const Instant start = Clock::now();
  // As an abort, since the raw peer may never ack, and no peer timeout would end that wait.
  worker_.resources().close_budget.MarkAborted();
  Teardown teardown(worker_.resources());
  Teardown::Run({&teardown, 1}, Teardown::Stage::kClosed);
  Check(Clock::now() - start < kMaxCloseTime, "a disconnect ends in bounded time");
}

}  // namespace weft::fuzz
