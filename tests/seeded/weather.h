#pragma once

#include <list>
#include <thread>
#include <vector>

#include "core/pinned.h"
#include "tests/seeded/mishaps.h"

namespace weft::seeded {

// Runs each outage on its own thread, so that it stays on schedule while a rank blocks in a call.
// No lock is needed, since only one thread runs at a time in virtual time.
class Weather : Pinned {
 public:
  // Waits for the remaining outages, which is cheap once no progress thread is running.
  ~Weather();

  // The outage must outlive this.
  void Begin(const Outage& outage);
  // Restores every path, and cancels the remaining outages.
  void Clear();

 private:
  void Play(const Outage& outage);
  // Where outages overlap, the latest one sets the path's state.
  void Update(const Outage& changed);

  std::list<const Outage*> in_force_;
  bool clear_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace weft::seeded
