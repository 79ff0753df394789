#include <deque>
#include <random>
#include <set>

#include "core/inflight_set.h"
#include "core/ring_queue.h"
#include "tests/support/must.h"

namespace weft::test {
namespace {

TEST(RingQueue, KeepsItsOrderThroughGrowingWrappingAndErasing) {
  std::mt19937 random(1);
  RingQueue<std::unique_ptr<int>> queue;
  std::deque<int> model;
  for (int step = 0; step < 5000; ++step) {
    if (model.empty() || random() % 5 < 3) {
      queue.Push(std::make_unique<int>(step));
      model.push_back(step);
    } else {
      ASSERT_EQ(*queue.Pop(), model.front());
      model.pop_front();
    }
    if (step % 700 == 0) {
      queue.EraseIf([](const auto& value) { return *value % 3 == 0; });
      std::erase_if(model, [](int value) { return value % 3 == 0; });
    }
    ASSERT_EQ(queue.size(), model.size());
  }
}

TEST(InflightSet, RemovesAnyEntryAndKeepsTheRest) {
  struct Entry {
    uint32_t index = 0;
  };
  auto pool = Must(Freelist<Entry>::Create({.initial = 8, .step = 8}));
  InflightSet<Entry> inflight;
  std::vector<Entry*> model;
  std::mt19937 random(1);
  for (int step = 0; step < 500; ++step) {
    if (model.empty() || random() % 2 == 0) {
      model.push_back(&inflight.Add(pool.Allocate()));
    } else {
      Entry* chosen = model[random() % model.size()];
      ASSERT_EQ(inflight.Remove(*chosen).get(), chosen);
      std::erase(model, chosen);
    }
    std::set<Entry*> held;
    for (const auto& handle : inflight) held.insert(handle.get());
    ASSERT_EQ(held, std::set(model.begin(), model.end()));
  }
}

}  // namespace
}  // namespace weft::test
