#include "tests/sim/freeze.h"

#include <utility>

#include "tests/sim/scheduler.h"

// The flags need no lock, since only one thread runs at a time in virtual time.

namespace weft::sim {
namespace {

Freeze*& ThreadFreezeRequest() {
  static constinit thread_local Freeze* freeze = nullptr;
  return freeze;
}

void SetAndNotify(bool& flag) {
  flag = true;
  Scheduler::Current()->NotifyAll();
}

void WaitForFlag(const bool& flag, std::optional<Scheduler::Time> timeout = {}) {
  Scheduler& scheduler = *Scheduler::Current();
  const Scheduler::Time deadline = timeout ? scheduler.now() + *timeout : Scheduler::kNever;
  while (!flag && scheduler.now() < deadline) scheduler.AwaitEvent(deadline);
}

// Makes a plugin call that polls, whatever state the rank's comms are in.
void PollOnce(test::TestRank& rank) {
  const test::ListenResult listening = rank.Listen();
  void* comm = nullptr;
  rank.plugin().Accept(listening.listener, &comm);
  rank.plugin().CloseListen(listening.listener);
}

}  // namespace

Freeze::Freeze(test::TestRank& rank, std::optional<std::chrono::nanoseconds> length)
    : Freeze([&rank] { PollOnce(rank); }, length) {}

Freeze::Freeze(std::function<void()> poll, std::optional<std::chrono::nanoseconds> length)
    : length_(length), thread_([this, call = std::move(poll)] {
        ThreadFreezeRequest() = this;
        call();
        SetAndNotify(frozen_);
      }) {
  WaitForFlag(frozen_);
}

Freeze::~Freeze() {
  SetAndNotify(thawed_);
  thread_.join();
}

void Freeze::BlockIfRequested() {
  Freeze* freeze = std::exchange(ThreadFreezeRequest(), nullptr);
  if (freeze == nullptr) return;
  SetAndNotify(freeze->frozen_);
  WaitForFlag(freeze->thawed_, freeze->length_);
}

}  // namespace weft::sim
