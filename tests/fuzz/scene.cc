#include "tests/fuzz/scene.h"

#include <algorithm>

#include "core/check.h"
#include "core/hash.h"

namespace weft::fuzz {
namespace {

using Direction = Comm::Direction;

constexpr int kMostRounds = 1000;
constexpr size_t kMostConnections = 12;
// Two seconds to reclaim buffers, two for a delivery ack, and one for the disconnect.
constexpr Duration kLongestClose = std::chrono::seconds(5);
// Each wait is just beyond one of the worker's timeouts.
constexpr std::array<Duration, 4> kWaits = {std::chrono::milliseconds(600), std::chrono::seconds(2),
                                            std::chrono::seconds(6), std::chrono::seconds(31)};

}  // namespace

Scene::Scene(Input& input)
    : input_(input),
      stage_(input),
      bystander_(stage_),
      station_(stage_.OpenStation(stage_.rails())) {
  bystander_.ConnectWith(*station_);
  const link::Handle& tested = bystander_.tested_handle();
  const link::Handle& other = bystander_.own_handle();
  link_ = std::make_unique<RawLink>(stage_, tested, other.endpoint);
  peer_ = std::make_unique<RawPeer>(stage_, *link_, std::vector{tested.token, other.token},
                                    RegisterSink());
}

void Scene::Establish() {
  Input honest;
  RawPeer::Connection& outward = Dial(honest);
  spared_.push_back({outward, Await(outward, honest)});
  RawPeer::Connection& inward = Listen();
  spared_.push_back({inward, Await(inward, honest)});
  outward.spared = inward.spared = true;
  Check(spared_.back().caller.Post({kLargestSize}), "a new comm takes a receive");
  Await(Dial(honest), input_);
  Await(Listen(), input_);
}

void Scene::Play(std::span<const Step> menu) {
  while (!input_.empty()) {
    Take(input_.Pick(menu));
    // If the round is skipped, records share a packet or arrive during the worker's next call.
    if (!input_.OneIn(4)) Round();
    CheckMemory();
  }
  Round();
  Check(station_->failed() == shut_, "no message makes the station shut its rails");
  if (!shut_) {
    for (const Spared& spared : spared_) CheckSpared(spared);
    bystander_.Exchange();
  }
  Leave();
  CheckMemory();
}

fabric::RemoteBuffer Scene::RegisterSink() {
  if (!stage_.rdma()) return {};
  const Registration& registration =
      *station_->Register(bystander_.tested_receiver(), sink_).value();
  const fabric::MemoryRegion& region = registration.claims.front().region();
  return {region.RemoteAddressOf(sink_.data()), region.key()};
}

RawPeer::Connection& Scene::Listen() {
  std::array<std::byte, link::kHandleSize> handle{};
  listeners_.push_back(station_->Listen(handle).value());
  ++tokens_made_;
  return peer_->Add(listeners_.back()->token, Direction::kReceive);
}

RawPeer::Connection& Scene::Dial(Input& input) {
  const link::Token token{StableHash(BytesOf(++tokens_made_))};
  dials_.push_back(link_->HandleFor(token, input));
  CollectComms();
  return peer_->Add(token, Direction::kSend);
}

Caller& Scene::Await(RawPeer::Connection& connection, Input& input) {
  const size_t before = callers_.size();
  for (int round = 0; !connection.called && connection.direction == Direction::kSend; ++round) {
    Check(round < kMostRounds, "the station calls the raw peer");
    Round();
  }
  peer_->Offer(connection, input);
  for (int round = 0; callers_.size() == before; ++round) {
    Check(round < kMostRounds, "a proper handshake succeeds");
    Round();
  }
  return callers_.back();
}

void Scene::CollectComms() {
  const auto settles = [this](const absl::StatusOr<Comm*>& comm) {
    if (comm.ok() && *comm != nullptr) callers_.emplace_back(**comm);
    return !comm.ok() || *comm != nullptr;
  };
  std::erase_if(dials_,
                [&](const link::Handle& handle) { return settles(station_->Connect(handle)); });
  std::erase_if(listeners_, [&](Listener* listener) {
    if (!settles(station_->Accept(*listener))) return false;
    station_->Close(*listener);
    return true;
  });
}

void Scene::Round() {
  link_->Flush();
  CollectComms();
  station_->Tend();
  peer_->Poll();
}

void Scene::Take(Step step) {
  const bool may_connect = !shut_ && tokens_made_ < kMostConnections;
  switch (step) {
    case Step::kHello:
      return link_->Greet(link::PacketKind::kHello, input_);
    case Step::kWelcome:
      return link_->Greet(
          input_.OneIn(16) ? link::PacketKind::kFarewell : link::PacketKind::kWelcome, input_);
    case Step::kPacket:
      peer_->SendRecord(input_);
      return link_->SendPacket(input_);
    case Step::kHandshake:
      return peer_->SendHandshake(input_);
    case Step::kRecord:
      return peer_->SendRecord(input_);
    case Step::kData:
      return peer_->SendData(input_);
    case Step::kRestart:
      link_->AnswerHellos(input_.OneIn(2));
      if (input_.OneIn(2)) link_->Restart(input_);
      return;
    case Step::kListen:
      if (may_connect) Listen();
      return;
    case Step::kDial:
      if (may_connect) Dial(input_);
      return;
    case Step::kSend:
      return Post(Direction::kSend);
    case Step::kReceive:
      return Post(Direction::kReceive);
    case Step::kTest:
      if (Caller* caller = Choose(input_.OneIn(3) ? Direction::kSend : Direction::kReceive);
          caller != nullptr && caller->outstanding() != 0) {
        caller->Test(input_.OneIn(4) ? input_.Below(caller->outstanding()) : 0);
      }
      return;
    case Step::kRare:
      return TakeRareStep();
  }
}

void Scene::TakeRareStep() {
  Caller* caller = Choose(input_.OneIn(2) ? Direction::kSend : Direction::kReceive);
  // Sent first, because the raw peer cannot run while the worker blocks in a call.
  link_->Flush();
  switch (input_.Below(6)) {
    case 0:
      if (!shut_) bystander_.Exchange();
      return;
    case 1:
      return stage_.Sleep(input_.Pick(kWaits));
    case 2:
      return station_->SeekConfirmations();
    case 3:
      if (listeners_.empty()) return;
      station_->Tend();
      station_->Close(*listeners_.back());
      return listeners_.pop_back();
    default:
      if (caller != nullptr)
        EndComm(*caller, input_.OneIn(2) ? &Caller::Close : &Caller::Reregister);
  }
}

Caller* Scene::Choose(Direction direction) {
  std::vector<Caller*> choices;
  for (size_t i = spared_.size(); i < callers_.size(); ++i) {
    Caller& caller = callers_[i];
    if (caller.open() && caller.comm().direction() == direction) choices.push_back(&caller);
  }
  if (choices.empty()) return nullptr;
  return input_.OneIn(4) ? input_.Pick(choices) : choices.back();
}

void Scene::Post(Direction direction) {
  Caller* caller = Choose(direction);
  if (caller == nullptr) return;
  const bool grouped = direction == Direction::kReceive && input_.OneIn(4);
  std::vector<Caller::Part> parts(grouped ? 1 + input_.Below(stage_.dialect().max_receives) : 1);
  for (Caller::Part& part : parts) {
    part = {input_.Size(), input_.Tag(), stage_.has_gpu() && input_.OneIn(2)};
  }
  // A burst fills the comm, which would take a long input at one request per step.
  for (int left = input_.OneIn(32) ? 40 : 1; left != 0 && caller->Post(parts);) --left;
}

void Scene::EndComm(Caller& caller, void (Caller::*end)()) {
  Check(station_->failed() == shut_, "no message makes the station shut its rails");
  const Instant start = Clock::now();
  (caller.*end)();
  Check(Clock::now() - start < kLongestClose, "closing and deregistering end in bounded time");
  shut_ = station_->failed();
}

void Scene::CheckMemory() const {
  for (const Caller& caller : callers_) caller.CheckMemory();
  bystander_.CheckMemory();
}

void Scene::CheckSpared(const Spared& spared) {
  if (peer_->forfeited()) return;
  Caller& caller = spared.caller;
  const auto message = Pattern(1, kEagerLimit);
  peer_->Serve(spared.connection, message);
  const bool posted = !caller.sends() || caller.Post({kLargestSize});
  const auto& loss = caller.comm().peer().loss;
  auto outcome = posted ? Caller::Outcome::kPending : Caller::Outcome::kFailed;
  for (int round = 0; round < kMostRounds && !loss && outcome == Caller::Outcome::kPending;
       ++round) {
    Round();
    outcome = caller.Test();
  }
  Check(!loss, "a record for one comm does not lose the peer");
  Check(outcome == Caller::Outcome::kDone, "a record for one comm does not fail another");
  Check(caller.sends() || caller.Received(message), "a spared comm's data is exact");
}

// The exempt comms and the honest peer's stay open, as a rank's comms may at finalize.
void Scene::Leave() {
  for (Listener* listener : listeners_) station_->Close(*listener);
  for (size_t i = spared_.size(); i < callers_.size(); ++i) {
    if (callers_[i].open()) EndComm(callers_[i], &Caller::Close);
  }
  const Instant start = Clock::now();
  station_->AwaitConfirmations();
  station_->TakeLeave();
  Check(Clock::now() - start < kLongestClose, "a goodbye ends in bounded time");
}

}  // namespace weft::fuzz
