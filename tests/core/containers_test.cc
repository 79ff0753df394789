#include <deque>
#include <random>
#include <set>

#include "core/fifo.h"
#include "core/roster.h"
#include "tests/support/must.h"

namespace weft::test {
namespace {

TEST(Fifo, KeepsItsOrderThroughGrowingWrappingAndErasing) {
  std::mt19937 random(1);
  Fifo<std::unique_ptr<int>> fifo;
  std::deque<int> model;
  for (int step = 0; step < 5000; ++step) {
    if (model.empty() || random() % 5 < 3) {
      fifo.Push(std::make_unique<int>(step));
      model.push_back(step);
    } else {
      ASSERT_EQ(*fifo.Pop(), model.front());
      model.pop_front();
    }
    if (step % 700 == 0) {
      fifo.EraseIf([](const auto& value) { return *value % 3 == 0; });
      std::erase_if(model, [](int value) { return value % 3 == 0; });
    }
    ASSERT_EQ(fifo.size(), model.size());
  }
}

TEST(Roster, GivesUpAnyEntryAndKeepsTheRest) {
  struct Entry {
    uint32_t place = 0;
  };
  auto pool = Must(Freelist<Entry>::Create({.initial = 8, .step = 8}));
  Roster<Entry> roster;
  std::vector<Entry*> model;
  std::mt19937 random(1);
  for (int step = 0; step < 500; ++step) {
    if (model.empty() || random() % 2 == 0) {
      model.push_back(&roster.Add(pool.Allocate()));
    } else {
      Entry* chosen = model[random() % model.size()];
      ASSERT_EQ(roster.Remove(*chosen).get(), chosen);
      std::erase(model, chosen);
    }
    std::set<Entry*> held;
    for (const auto& handle : roster) held.insert(handle.get());
    ASSERT_EQ(held, std::set(model.begin(), model.end()));
  }
}

}  // namespace
}  // namespace weft::test
