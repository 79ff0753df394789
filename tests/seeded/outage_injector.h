#pragma once

#include <list>
#include <thread>
#include <vector>

#include "core/non_movable.h"
#include "tests/seeded/fault_plan.h"

namespace weft::seeded {

// Runs each outage on its own thread, so that it stays on schedule while a rank blocks in a call.
// No lock is needed, since only one thread runs at a time in virtual time.
class OutageInjector : NonMovable {
 public:
  // Waits for the remaining outages, which is cheap once no progress thread is running.
  ~OutageInjector();

  // The outage must outlive this.
  void Start(const Outage& outage);
  // Restores every path, and cancels the remaining outages.
  void Clear();

 private:
  void Run(const Outage& outage);
  // Where outages overlap, the latest one sets the path's state.
  void ApplyPathStates(const Outage& changed);

  std::list<const Outage*> active_;
  bool cleared_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace weft::seeded
