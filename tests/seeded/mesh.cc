#include "tests/seeded/mesh.h"

#include <numeric>
#include <thread>
#include <utility>

#include "tests/seeded/contents.h"

namespace weft::seeded {
namespace {

using test::Must;

size_t CommsIn(const Mesh::Shape& shape) {
  return shape.channels * shape.ranks * (shape.ranks - 1);
}

// Lets the progress thread deliver the records that a close has queued.
void Settle() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

}  // namespace

Mesh::Mesh(const Shape& shape)
    : buffers_(Must(Pages::Map(2 * CommsIn(shape) * shape.largest_message))),
      ranks_(shape.ranks),
      pairs_(CommsIn(shape)) {
  pending_.reserve(pairs_.size());
  std::vector<int> nics(static_cast<size_t>(shape.rails));
  std::iota(nics.begin(), nics.end(), 0);
  for (test::TestRank& rank : ranks_) rank.UseDevices(nics);
  const auto buffer = [&](size_t index) {
    return buffers_.bytes().subspan(index * shape.largest_message, shape.largest_message);
  };
  for (size_t i = 0; i < pairs_.size(); ++i) {
    const size_t from = i % shape.ranks;
    const size_t distance = 1 + i / shape.ranks % (shape.ranks - 1);
    pairs_[i].sender = {&ranks_[from], buffer(2 * i)};
    pairs_[i].receiver = {&ranks_[(from + distance) % shape.ranks], buffer(2 * i + 1)};
  }
}

void Mesh::OpenStations() {
  for (test::TestRank& rank : ranks_) Must(rank.plugin().CloseListen(rank.Listen().listener));
}

void Mesh::Connect(const Part& part) {
  for (Pair& pair : PairsIn(part)) pair.listening = pair.receiver.rank->Listen();
  UntilAll(part, [](Pair& pair) {
    auto& [sender, receiver, listening, content] = pair;
    if (sender.comm == nullptr) {
      Must(sender.rank->plugin().Connect(sender.rank->device(), &listening.handle, &sender.comm));
    }
    if (receiver.comm == nullptr) {
      Must(receiver.rank->plugin().Accept(listening.listener, &receiver.comm));
    }
    return sender.comm != nullptr && receiver.comm != nullptr;
  });
  for (Pair& pair : PairsIn(part)) {
    Must(pair.receiver.rank->plugin().CloseListen(pair.listening.listener));
    Register(pair.sender);
    Register(pair.receiver);
  }
}

void Mesh::Exchange(const Part& part, size_t size) {
  for (auto& [sender, receiver, listening, content] : PairsIn(part)) {
    content = ++messages_;
    Fill(sender.buffer.first(size), content);
    Must(sender.rank->plugin().Send(sender.comm, sender.buffer.data(), size, sender.memory,
                                    &sender.request));
    Must(receiver.rank->plugin().Receive(receiver.comm, receiver.buffer.data(), size,
                                         receiver.memory, &receiver.request));
    ASSERT_TRUE(sender.request != nullptr && receiver.request != nullptr);
  }
  UntilAll(part, [size](Pair& pair) {
    const bool sent = Finish(pair.sender, size);
    return Finish(pair.receiver, size) && sent;
  });
  for (const Pair& pair : PairsIn(part)) {
    ASSERT_TRUE(Holds(pair.receiver.buffer.first(size), pair.content));
  }
}

void Mesh::CloseSenders(const Part& part) {
  for (Pair& pair : PairsIn(part)) {
    Side& side = pair.sender;
    Must(side.rank->plugin().Deregister(side.comm, side.memory));
    Must(side.rank->plugin().CloseSend(std::exchange(side.comm, nullptr)));
  }
  Settle();
}

void Mesh::CloseReceivers(const Part& part) {
  for (Pair& pair : PairsIn(part)) {
    Side& side = pair.receiver;
    Must(side.rank->plugin().Deregister(side.comm, side.memory));
    Must(side.rank->plugin().CloseReceive(std::exchange(side.comm, nullptr)));
  }
  Settle();
}

std::span<Mesh::Pair> Mesh::PairsIn(const Part& part) {
  const size_t ranks = ranks_.size();
  return std::span(pairs_).subspan((part.channel * (ranks - 1) + part.nearest - 1) * ranks,
                                   (part.farthest + 1 - part.nearest) * ranks);
}

void Mesh::UntilAll(const Part& part, absl::FunctionRef<bool(Pair&)> step) {
  for (Pair& pair : PairsIn(part)) pending_.push_back(&pair);
  test::Eventually([&] {
    // Advances virtual time, since posts that got -FI_EAGAIN are retried on a timer.
    std::this_thread::sleep_for(std::chrono::microseconds(1));
    std::erase_if(pending_, [step](Pair* pair) { return step(*pair); });
    return pending_.empty();
  });
}

void Mesh::Register(Side& side) {
  Must(side.rank->plugin().Register(side.comm, side.buffer.data(), side.buffer.size(),
                                    nccl::kHostMemory, &side.memory));
}

bool Mesh::Finish(Side& side, size_t size) {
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
