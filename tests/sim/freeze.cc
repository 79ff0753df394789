#include "tests/sim/freeze.h"

#include <utility>

#include "tests/sim/scheduler.h"

// The flags need no lock, since only one thread runs at a time in virtual time.

namespace weft::sim {
namespace {

Freeze*& AskedOfThisThread() {
  static constinit thread_local Freeze* freeze = nullptr;
  return freeze;
}

void Raise(bool& flag) {
  flag = true;
  Scheduler::OfThisThread()->Announce();
}

void Await(const bool& flag, std::optional<Scheduler::Time> longest = {}) {
  Scheduler& scheduler = *Scheduler::OfThisThread();
  const Scheduler::Time deadline = longest ? scheduler.now() + *longest : Scheduler::kNever;
  while (!flag && scheduler.now() < deadline) scheduler.AwaitEvent(deadline);
}

// Makes a plugin call that polls, whatever state the rank's comms are in.
void PollOnce(test::TestRank& rank) {
  const test::Listening listening = rank.Listen();
  void* comm = nullptr;
  rank.plugin().Accept(listening.listener, &comm);
  rank.plugin().CloseListen(listening.listener);
}

}  // namespace

Freeze::Freeze(test::TestRank& rank, std::optional<std::chrono::nanoseconds> length)
    : Freeze([&rank] { PollOnce(rank); }, length) {}

Freeze::Freeze(std::function<void()> poll, std::optional<std::chrono::nanoseconds> length)
    : length_(length), thread_([this, call = std::move(poll)] {
        AskedOfThisThread() = this;
        call();
        Raise(arrived_);
      }) {
  Await(arrived_);
}

Freeze::~Freeze() {
  Raise(thawed_);
  thread_.join();
}

void Freeze::HoldThisThreadIfAsked() {
  Freeze* freeze = std::exchange(AskedOfThisThread(), nullptr);
  if (freeze == nullptr) return;
  Raise(freeze->arrived_);
  Await(freeze->thawed_, freeze->length_);
}

}  // namespace weft::sim
