#include "tests/seeded/ends.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/cuda/control.h"
#include "tests/seeded/contents.h"
#include "tests/seeded/draw.h"

namespace weft::seeded {
namespace {

using test::Result;
using Stage = Story::Stage;

// The two differ, so that a send buffer that is read too late shows up at the receiver.
constexpr std::byte kSendPoison{0x5e};
constexpr std::byte kReceivePoison{0xdc};

constexpr size_t kLargestGroup = 8;

}  // namespace

End::End(Side side, const Needs& needs)
    : side_(side),
      index_(needs.index),
      name_(absl::StrCat(side == Side::kSender ? "sender " : "receiver ", needs.index)),
      rank_(needs.rank),
      flow_(needs.flow),
      habits_(side == Side::kSender ? flow_.sender : flow_.receiver),
      layout_(side == Side::kSender ? flow_.sent_from : flow_.received_into),
      story_(needs.story),
      stages_(side == Side::kSender ? story_.sends : story_.receives),
      poison_(side == Side::kSender ? kSendPoison : kReceivePoison),
      unfinished_(flow_.messages.size()),
      lots_(needs.lots),
      handles_(lots_.size()) {
  for (const Lot& lot : lots_) Poison(lot.bytes(), poison_);
}

Turn End::TakeTurn(sim::Dice& dice, bool pressed) {
  if (closed_ || finished() || !(pressed || dice.Chance(habits_.zeal))) return Turn::kIdle;
  if (comm_ == nullptr) return Connect();
  Turn turn = Turn::kIdle;
  // Consecutive posts with no test between them may share a packet.
  for (size_t posts = pressed ? 1 : AnyMagnitude(dice, 32); posts != 0; --posts) {
    const Turn posted = Post(dice);
    if (posted == Turn::kError) return posted;
    if (posted == Turn::kIdle) break;
    turn = posted;
  }
  return std::max(turn, Test());
}

Turn End::Connect() {
  if (Open() != Result::kSuccess) return Turn::kError;
  if (comm_ == nullptr) return Turn::kIdle;
  for (size_t region = 0; region < lots_.size(); ++region) {
    if (!layout_.regions[region].late && Register(region) != Result::kSuccess) return Turn::kError;
  }
  return Turn::kStep;
}

Result End::Register(size_t region) {
  void*& handle = handles_[region];
  if (handle != nullptr) return Result::kSuccess;
  const Lot& lot = lots_[region];
  return lot.registers_whole_block
             ? lot.block.Register(rank_.plugin(), comm_, &handle)
             : lot.block.Register(rank_.plugin(), comm_, lot.offset, lot.size, &handle);
}

bool End::has_requests_in_flight() const {
  return std::ranges::count(stages_, Stage::kInFlight) != 0;
}

bool End::awaits_only_done_sends() const {
  for (size_t message = 0; message < stages_.size(); ++message) {
    if (stages_[message] == Stage::kInFlight && story_.sends[message] != Stage::kDone) return false;
  }
  return !sends() && has_requests_in_flight();
}

std::string End::Describe() const {
  if (closed_) return absl::StrCat(name_, " is closed");
  if (comm_ == nullptr) return absl::StrCat(name_, " is not connected");
  return absl::StrCat(name_, " has ", unfinished_, " messages to go");
}

void End::Close() {
  closed_ = true;
  // NCCL leaves an unfinished connect, and its listener, to finalize.
  if (comm_ == nullptr) return;
  for (size_t region = 0; region < lots_.size(); ++region) {
    EXPECT_EQ(rank_.plugin().Deregister(comm_, handles_[region]), Result::kSuccess) << name_;
    for (size_t message = 0; message < stages_.size(); ++message) {
      if (stages_[message] != Stage::kInFlight || layout_.places[message].region != region)
        continue;
      stages_[message] = Stage::kGivenUp;
      Poison(BytesOf(message), poison_);
      Forsake(message);
    }
  }
  EXPECT_EQ(CloseComm(), Result::kSuccess) << name_;
}

void End::ExpectNoStrayBytes() const {
  for (const Lot& lot : lots_) {
    const std::span<std::byte> bytes = lot.bytes();
    if (IsPoisoned(bytes, poison_)) continue;
    const auto stray = std::ranges::find_if(bytes, [&](std::byte byte) { return byte != poison_; });
    ADD_FAILURE() << name_ << ": a byte landed at " << stray - bytes.begin() << " of region "
                  << &lot - lots_.data() << ", outside any message or after it was given back";
  }
}

std::byte* End::AddressOf(size_t message) const {
  const auto [region, offset] = layout_.places[message];
  return lots_[region].block.address() + lots_[region].offset + offset;
}

test::Plugin::Buffer End::BufferOf(size_t message, size_t size) const {
  return {AddressOf(message), size, flow_.messages[message].tag,
          handles_[layout_.places[message].region]};
}

std::span<std::byte> End::BytesOf(size_t message) const {
  const auto [region, offset] = layout_.places[message];
  return lots_[region].bytes().subspan(offset, flow_.messages[message].size);
}

void End::Retire(size_t message, int reported_size) {
  const std::span<std::byte> bytes = BytesOf(message);
  EXPECT_EQ(reported_size, static_cast<int>(bytes.size())) << name_ << ", message " << message;
  EXPECT_TRUE(Holds(bytes, flow_.messages[message].content))
      << name_ << ": message " << message << " of " << bytes.size() << " bytes is done, but wrong";
  Poison(bytes, poison_);
  stages_[message] = Stage::kDone;
}

ReceiveEnd::ReceiveEnd(const Needs& needs, Landings& landings)
    : End(Side::kReceiver, needs),
      landings_(landings),
      listening_(rank_.Listen()),
      unposted_groups_(flow_.groups) {}

Result ReceiveEnd::Open() {
  const Result result = rank_.plugin().Accept(listening_.listener, &comm_);
  return comm_ != nullptr ? rank_.plugin().CloseListen(listening_.listener) : result;
}

Turn ReceiveEnd::Post(sim::Dice&) {
  // A flush takes the slot of its receive.
  if (unposted_groups_.empty() || receiving_.size() + flushing_.size() == habits_.depth) {
    return Turn::kIdle;
  }
  Group group{.first = posted_, .count = unposted_groups_.front()};
  std::array<test::Plugin::Buffer, kLargestGroup> buffers{};
  for (size_t i = 0, message = group.first; i < group.count; ++i, ++message) {
    if (RegisterFor(message) != Result::kSuccess) return Turn::kError;
    buffers[i] = BufferOf(message, flow_.messages[message].room);
    // A write can land during irecv, even if that call fails.
    if (std::exchange(stages_[message], Stage::kInFlight) == Stage::kUnposted) {
      landings_.Open(index_, AddressOf(message), BytesOf(message), flow_.messages[message].content);
    }
  }
  if (rank_.plugin().ReceiveGroup(comm_, std::span(buffers).first(group.count), &group.request) !=
      Result::kSuccess) {
    return Turn::kError;
  }
  if (group.request == nullptr) return Turn::kIdle;
  receiving_.push_back(group);
  unposted_groups_ = unposted_groups_.subspan(1);
  posted_ += group.count;
  return Turn::kStep;
}

Turn ReceiveEnd::Test() {
  const Turn turn = TestReceive();
  return turn == Turn::kError ? turn : std::max(turn, TestFlush());
}

Turn ReceiveEnd::TestReceive() {
  if (receiving_.empty()) return Turn::kIdle;
  int done = 0;
  std::array<int, kLargestGroup> sizes{};
  if (rank_.plugin().Test(receiving_.front().request, &done, sizes.data()) != Result::kSuccess) {
    return Turn::kError;
  }
  if (done == 0) return Turn::kIdle;
  Group& group = flushing_.emplace_back(std::move(receiving_.front()));
  receiving_.pop_front();
  bool flush = false;
  for (size_t i = 0, message = group.first; i < group.count; ++i, ++message) {
    Retire(message, sizes[i]);
    const bool repeated = landings_.Close(AddressOf(message)) > flow_.messages[message].size;
    if (!flow_.flushed || !NeedsFlush(message)) continue;
    flush = true;
    // Data that was first written over a rail whose endpoint has since been reset needs no flush.
    if (!repeated) group.to_flush.push_back(message);
  }
  group.request = nullptr;
  return !flush || StartFlush(group) == Result::kSuccess ? Turn::kStep : Turn::kError;
}

Result ReceiveEnd::StartFlush(Group& group) {
  std::array<test::Plugin::Buffer, kLargestGroup> buffers{};
  for (size_t i = 0, message = group.first; i < group.count; ++i, ++message) {
    buffers[i] = BufferOf(message, flow_.messages[message].size);
  }
  ++story_.flushes;
  return rank_.plugin().Flush(comm_, std::span(buffers).first(group.count), &group.request);
}

Turn ReceiveEnd::TestFlush() {
  if (flushing_.empty()) return Turn::kIdle;
  const Group& group = flushing_.front();
  int done = 1;
  if (group.request != nullptr &&
      rank_.plugin().Test(group.request, &done, nullptr) != Result::kSuccess) {
    story_.flush_failed = true;
    return Turn::kError;
  }
  if (done == 0) return Turn::kIdle;
  for (const size_t message : group.to_flush) {
    EXPECT_FALSE(
        cuda::Driver().HasUnflushedWrites({AddressOf(message), flow_.messages[message].size}))
        << name_ << ": message " << message << " is flushed, but its GPU does not see it";
  }
  unfinished_ -= group.count;
  flushing_.pop_front();
  return Turn::kStep;
}

void ReceiveEnd::Forsake(size_t message) { landings_.Close(AddressOf(message)); }

Result ReceiveEnd::CloseComm() { return rank_.plugin().CloseReceive(comm_); }

SendEnd::SendEnd(const Needs& needs, const test::Handle& handle)
    : End(Side::kSender, needs), handle_(handle), sources_(flow_.sources) {
  for (size_t message = 0; message < flow_.messages.size(); ++message) {
    sources_[flow_.messages[message].source].messages.push_back(message);
  }
}

Result SendEnd::Open() { return rank_.plugin().Connect(rank_.device(), &handle_, &comm_); }

Turn SendEnd::Post(sim::Dice& dice) {
  const size_t first = dice.UpTo(sources_.size() - 1);
  Turn turn = Turn::kIdle;
  for (size_t i = 0; i < sources_.size() && turn == Turn::kIdle; ++i) {
    turn = PostFrom(sources_[(first + i) % sources_.size()]);
  }
  return turn;
}

Turn SendEnd::PostFrom(Source& source) {
  const size_t posted = source.requests.size();
  if (posted == source.messages.size() || posted - source.done == habits_.depth) return Turn::kIdle;
  const size_t message = source.messages[posted];
  if (RegisterFor(message) != Result::kSuccess) return Turn::kError;
  const std::span<std::byte> bytes = BytesOf(message);
  Fill(bytes, flow_.messages[message].content);
  const auto [data, size, tag, memory] = BufferOf(message, bytes.size());
  void* request = nullptr;
  const Result result = rank_.plugin().Send(comm_, data, size, memory, &request, tag);
  if (result != Result::kSuccess || request == nullptr) {
    Poison(bytes, poison_);
    return result == Result::kSuccess ? Turn::kIdle : Turn::kError;
  }
  source.requests.push_back(request);
  stages_[message] = Stage::kInFlight;
  return Turn::kStep;
}

Turn SendEnd::Test() {
  Turn turn = Turn::kIdle;
  for (Source& source : sources_) {
    if (source.done == source.requests.size()) continue;
    int done = 0;
    int size = -1;
    if (rank_.plugin().Test(source.requests[source.done], &done, &size) != Result::kSuccess) {
      return Turn::kError;
    }
    if (done == 0) continue;
    Retire(source.messages[source.done++], size);
    --unfinished_;
    turn = Turn::kStep;
  }
  return turn;
}

Result SendEnd::CloseComm() { return rank_.plugin().CloseSend(comm_); }

}  // namespace weft::seeded
