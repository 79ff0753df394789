#include "tests/seeded/ends.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/seeded/contents.h"
#include "tests/seeded/draw.h"

namespace weft::seeded {
namespace {

using test::Result;

// They differ, so that a send which is read too late shows at its receiver.
constexpr std::byte kSendPoison{0x5e};
constexpr std::byte kReceivePoison{0xdc};

constexpr size_t kLargestGroup = 8;

}  // namespace

End::End(std::string name, test::TestRank& rank, const Flow& flow, const Habits& habits,
         const Memory& memory, std::byte poison)
    : name_(std::move(name)),
      rank_(rank),
      flow_(flow),
      habits_(habits),
      buffer_(memory.buffer),
      poison_(poison),
      registered_(memory.registered),
      unfinished_(flow.messages.size()) {
  Poison(buffer_, poison_);
}

Turn End::TakeTurn(sim::Dice& dice, bool pressed) {
  if (closed_ || finished() || !(pressed || dice.Chance(habits_.zeal))) return Turn::kIdle;
  if (comm_ == nullptr) return Connect();
  Turn turn = Turn::kIdle;
  // Posts that follow each other without a test may share a packet.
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
  const Result result = rank_.plugin().Register(comm_, registered_.data(), registered_.size(),
                                                nccl::kHostMemory, &memory_);
  return result == Result::kSuccess ? Turn::kStep : Turn::kError;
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
  EXPECT_EQ(rank_.plugin().Deregister(comm_, memory_), Result::kSuccess) << name_;
  PoisonWhatIsInFlight();
  EXPECT_EQ(CloseComm(), Result::kSuccess) << name_;
}

void End::ExpectNoStrayBytes() const {
  if (IsPoisoned(buffer_, poison_)) return;
  const auto stray = std::ranges::find_if(buffer_, [&](std::byte byte) { return byte != poison_; });
  ADD_FAILURE() << name_ << ": a byte landed at " << stray - buffer_.begin()
                << ", outside any message or after the buffer was given back";
}

std::span<std::byte> End::BytesOf(const Message& message) const {
  return buffer_.subspan(message.offset, message.size);
}

void End::Retire(const Message& message, int reported_size) {
  const auto index = &message - flow_.messages.data();
  EXPECT_EQ(reported_size, static_cast<int>(message.size)) << name_ << ", message " << index;
  EXPECT_TRUE(Holds(BytesOf(message), message.content))
      << name_ << ": message " << index << " of " << message.size << " bytes is done, but wrong";
  Poison(BytesOf(message), poison_);
  --unfinished_;
}

ReceiveEnd::ReceiveEnd(size_t index, test::TestRank& rank, const Flow& flow, const Memory& memory)
    : End(absl::StrCat("receiver ", index), rank, flow, flow.receiver, memory, kReceivePoison),
      listening_(rank.Listen()),
      unposted_groups_(flow.groups),
      unposted_(flow.messages) {}

Result ReceiveEnd::Open() {
  const Result result = rank_.plugin().Accept(listening_.listener, &comm_);
  return comm_ != nullptr ? rank_.plugin().CloseListen(listening_.listener) : result;
}

Turn ReceiveEnd::Post(sim::Dice&) {
  if (unposted_groups_.empty() || in_flight_.size() == habits_.depth) return Turn::kIdle;
  const auto group = unposted_.first(unposted_groups_.front());
  std::array<test::Plugin::Buffer, kLargestGroup> buffers{};
  std::ranges::transform(group, buffers.begin(), [this](const Message& message) {
    return test::Plugin::Buffer{BytesOf(message).data(), message.room, message.tag, memory_};
  });
  void* request = nullptr;
  if (rank_.plugin().ReceiveGroup(comm_, std::span(buffers).first(group.size()), &request) !=
      Result::kSuccess) {
    return Turn::kError;
  }
  if (request == nullptr) return Turn::kIdle;
  in_flight_.push_back({request, group});
  unposted_groups_ = unposted_groups_.subspan(1);
  unposted_ = unposted_.subspan(group.size());
  return Turn::kStep;
}

Turn ReceiveEnd::Test() {
  if (in_flight_.empty()) return Turn::kIdle;
  const auto [request, group] = in_flight_.front();
  int done = 0;
  std::array<int, kLargestGroup> sizes{};
  if (rank_.plugin().Test(request, &done, sizes.data()) != Result::kSuccess) return Turn::kError;
  if (done == 0) return Turn::kIdle;
  for (size_t i = 0; i < group.size(); ++i) Retire(group[i], sizes[i]);
  in_flight_.pop_front();
  return Turn::kStep;
}

void ReceiveEnd::PoisonWhatIsInFlight() {
  for (const InFlight& receive : in_flight_) {
    for (const Message& message : receive.group) Poison(BytesOf(message), poison_);
  }
}

Result ReceiveEnd::CloseComm() { return rank_.plugin().CloseReceive(comm_); }

SendEnd::SendEnd(size_t index, test::TestRank& rank, const Flow& flow, const Memory& memory,
                 const test::Handle& handle)
    : End(absl::StrCat("sender ", index), rank, flow, flow.sender, memory, kSendPoison),
      handle_(handle),
      sources_(flow.sources) {
  for (const Message& message : flow.messages)
    sources_[message.source].messages.push_back(&message);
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
  const Message& message = *source.messages[posted];
  const std::span<std::byte> bytes = BytesOf(message);
  Fill(bytes, message.content);
  void* request = nullptr;
  const Result result =
      rank_.plugin().Send(comm_, bytes.data(), bytes.size(), memory_, &request, message.tag);
  if (result != Result::kSuccess || request == nullptr) {
    Poison(bytes, poison_);
    return result == Result::kSuccess ? Turn::kIdle : Turn::kError;
  }
  source.requests.push_back(request);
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
    Retire(*source.messages[source.done++], size);
    turn = Turn::kStep;
  }
  return turn;
}

void SendEnd::PoisonWhatIsInFlight() {
  for (const Source& source : sources_) {
    for (size_t i = source.done; i < source.requests.size(); ++i) {
      Poison(BytesOf(*source.messages[i]), poison_);
    }
  }
}

Result SendEnd::CloseComm() { return rank_.plugin().CloseSend(comm_); }

}  // namespace weft::seeded
