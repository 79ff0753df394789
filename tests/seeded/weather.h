#pragma once

#include <list>
#include <thread>
#include <vector>

#include "core/pinned.h"
#include "tests/seeded/mishaps.h"

namespace weft::seeded {

// Plays outages, each on a thread of its own, so that they keep their times while a rank waits in a
// call. It needs no lock, as the threads of a run take turns.
class Weather : Pinned {
 public:
  // Sleeps through what is left of them, which costs little once no keeper runs.
  ~Weather();

  // The outage must outlive this.
  void Begin(const Outage& outage);
  // Opens every path for good.
  void Clear();

 private:
  void Play(const Outage& outage);
  // Where outages overlap, the latest decides.
  void Update(const Outage& changed);

  std::list<const Outage*> in_force_;
  bool clear_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace weft::seeded
