#include "tests/fuzz/virtual_clock.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <span>

#include "absl/time/time.h"
#include "tests/sim/rng.h"

namespace weft::fuzz {
namespace {

constexpr Duration kTimePerRead = std::chrono::microseconds(10);
constexpr Duration kMinSleep = std::chrono::milliseconds(50);

VirtualClock*& Current() {
  static constinit thread_local VirtualClock* clock = nullptr;
  return clock;
}

}  // namespace

VirtualClock::VirtualClock() { Current() = this; }

VirtualClock::~VirtualClock() { Current() = nullptr; }

VirtualClock* VirtualClock::OfThisThread() { return Current(); }

Duration VirtualClock::Read() { return now_ += kTimePerRead; }

void VirtualClock::Sleep(Duration duration) { now_ += std::max(duration, kMinSleep); }

uint64_t VirtualClock::RandomU64() { return sim::Mix64(++random_counter_); }

}  // namespace weft::fuzz

using weft::fuzz::VirtualClock;

// These take the place of glibc's for every library in the process.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

int clock_gettime(clockid_t kind, timespec* time) noexcept {
  VirtualClock* clock = VirtualClock::OfThisThread();
  if (clock == nullptr || kind != CLOCK_MONOTONIC) {
    return static_cast<int>(syscall(SYS_clock_gettime, kind, time));
  }
  *time = absl::ToTimespec(absl::FromChrono(clock->Read()));
  return 0;
}

int nanosleep(const timespec* duration, timespec* left) {
  VirtualClock* clock = VirtualClock::OfThisThread();
  if (clock == nullptr) return static_cast<int>(syscall(SYS_nanosleep, duration, left));
  clock->Sleep(absl::ToChronoNanoseconds(absl::DurationFromTimespec(*duration)));
  return 0;
}

int sched_yield() noexcept {
  VirtualClock* clock = VirtualClock::OfThisThread();
  if (clock == nullptr) return static_cast<int>(syscall(SYS_sched_yield));
  clock->Sleep({});
  return 0;
}

int getentropy(void* bytes, size_t size) {
  VirtualClock* clock = VirtualClock::OfThisThread();
  if (clock == nullptr) return syscall(SYS_getrandom, bytes, size, 0) < 0 ? -1 : 0;
  for (std::byte& byte : std::span(static_cast<std::byte*>(bytes), size)) {
    byte = static_cast<std::byte>(clock->RandomU64());
  }
  return 0;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
