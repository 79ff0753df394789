#include "tests/seeded/mesh.h"

#include <numeric>
#include <thread>
#include <utility>

#include "tests/seeded/pattern.h"

namespace weft::seeded {
namespace {

using test::Must;

size_t CommsIn(const Mesh::Shape& shape) {
  return shape.channels * shape.ranks * (shape.ranks - 1);
}

// Lets the progress thread deliver the records that a close has queued.
void WaitForProgressThread() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

}  // namespace

Mesh::Mesh(const Shape& shape)
    : buffers_(Must(MappedPages::Map(2 * CommsIn(shape) * shape.max_message_size))),
      ranks_(shape.ranks),
      pairs_(CommsIn(shape)) {
  pending_.reserve(pairs_.size());
  std::vector<int> nics(static_cast<size_t>(shape.rails));
  std::iota(nics.begin(), nics.end(), 0);
  for (test::TestRank& rank : ranks_) rank.UseDevices(nics);
  const auto buffer = [&](size_t index) {
    return buffers_.bytes().subspan(index * shape.max_message_size, shape.max_message_size);
  };
  for (size_t i = 0; i < pairs_.size(); ++i) {
    const size_t from = i % shape.ranks;
    const size_t distance = 1 + i / shape.ranks % (shape.ranks - 1);
    pairs_[i].sender = {&ranks_[from], buffer(2 * i)};
    pairs_[i].receiver = {&ranks_[(from + distance) % shape.ranks], buffer(2 * i + 1)};
  }
}

void Mesh::OpenWorkers() {
  for (test::TestRank& rank : ranks_) Must(rank.plugin().CloseListen(rank.Listen().listener));
}

void Mesh::Connect(const CommRange& range) {
  for (Pair& pair : PairsIn(range)) pair.listening = pair.receiver.rank->Listen();
  PollUntilAll(range, [](Pair& pair) {
    auto& [sender, receiver, listening, pattern_id] = pair;
    if (sender.comm == nullptr) {
      Must(sender.rank->plugin().Connect(sender.rank->device(), &listening.handle, &sender.comm));
    }
    if (receiver.comm == nullptr) {
      Must(receiver.rank->plugin().Accept(listening.listener, &receiver.comm));
    }
    return sender.comm != nullptr && receiver.comm != nullptr;
  });
  for (Pair& pair : PairsIn(range)) {
    Must(pair.receiver.rank->plugin().CloseListen(pair.listening.listener));
    Register(pair.sender);
    Register(pair.receiver);
  }
}

void Mesh::Exchange(const CommRange& range, size_t size) {
  for (auto& [sender, receiver, listening, pattern_id] : PairsIn(range)) {
    pattern_id = ++messages_;
    FillPattern(sender.buffer.first(size), pattern_id);
    Must(sender.rank->plugin().Send(sender.comm, sender.buffer.data(), size, sender.mr_handle,
                                    &sender.request));
    Must(receiver.rank->plugin().Receive(receiver.comm, receiver.buffer.data(), size,
                                         receiver.mr_handle, &receiver.request));
    ASSERT_TRUE(sender.request != nullptr && receiver.request != nullptr);
  }
  PollUntilAll(range, [size](Pair& pair) {
    const bool sent = TestRequest(pair.sender, size);
    return TestRequest(pair.receiver, size) && sent;
  });
  for (const Pair& pair : PairsIn(range)) {
    ASSERT_TRUE(MatchesPattern(pair.receiver.buffer.first(size), pair.pattern_id));
  }
}

void Mesh::CloseSenders(const CommRange& range) {
  for (Pair& pair : PairsIn(range)) {
    Side& side = pair.sender;
    Must(side.rank->plugin().Deregister(side.comm, side.mr_handle));
    Must(side.rank->plugin().CloseSend(std::exchange(side.comm, nullptr)));
  }
  WaitForProgressThread();
}

void Mesh::CloseReceivers(const CommRange& range) {
  for (Pair& pair : PairsIn(range)) {
    Side& side = pair.receiver;
    Must(side.rank->plugin().Deregister(side.comm, side.mr_handle));
    Must(side.rank->plugin().CloseReceive(std::exchange(side.comm, nullptr)));
  }
  WaitForProgressThread();
}

std::span<Mesh::Pair> Mesh::PairsIn(const CommRange& range) {
  const size_t ranks = ranks_.size();
  return std::span(pairs_).subspan((range.channel * (ranks - 1) + range.min_distance - 1) * ranks,
                                   (range.max_distance + 1 - range.min_distance) * ranks);
}

void Mesh::PollUntilAll(const CommRange& range, absl::FunctionRef<bool(Pair&)> step) {
  for (Pair& pair : PairsIn(range)) pending_.push_back(&pair);
  test::Eventually([&] {
    // Advances virtual time, since posts that got -FI_EAGAIN are retried on a timer.
    std::this_thread::sleep_for(std::chrono::microseconds(1));
    std::erase_if(pending_, [step](Pair* pair) { return step(*pair); });
    return pending_.empty();
  });
}

void Mesh::Register(Side& side) {
  Must(side.rank->plugin().Register(side.comm, side.buffer.data(), side.buffer.size(),
                                    nccl::kPtrHost, &side.mr_handle));
}

bool Mesh::TestRequest(Side& side, size_t size) {
  if (side.request == nullptr) return true;
  int done = 0;
  int reported = -1;
  Must(side.rank->plugin().Test(side.request, &done, &reported));
  if (done == 0) return false;
  EXPECT_EQ(reported, static_cast<int>(size));
  side.request = nullptr;
  return true;
}

}  // namespace weft::seeded
