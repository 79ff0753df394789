#include "tests/sim/provider/world.h"

#include <pthread.h>

#include <array>
#include <charconv>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <thread>

namespace weft::sim {
namespace {

// An address has 16 bits for its NIC.
constexpr uint64_t kMostNics = UINT16_MAX;
// A caller that retries a bad post would otherwise fill the memory with violations.
constexpr size_t kMostViolations = 100;

uint64_t NumberIn(const char* name, const char* otherwise) {
  const std::string_view text = Variable(name).empty() ? otherwise : Variable(name);
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) RefuseVariable(name, "a decimal number");
  return number;
}

std::unique_ptr<World> WorldFromEnvironment() {
  const Personality* personality = FindPersonality(Variable("SIM_PERSONALITY"));
  if (personality == nullptr) {
    RefuseVariable("SIM_PERSONALITY", "efa, efa-emulated, efa-direct, cxi or verbs");
  }
  const uint64_t nics = NumberIn("SIM_NICS", "8");
  if (nics == 0 || nics > kMostNics) RefuseVariable("SIM_NICS", "from 1 to 65535");
  // A forked child must not inherit the lock held by a thread that does not exist in it.
  const auto unlock = [] { TheWorld().mutex.unlock(); };
  pthread_atfork([] { TheWorld().mutex.lock(); }, unlock, unlock);
  return std::make_unique<World>(*personality, static_cast<int>(nics), NumberIn("SIM_SEED", "1"));
}

int ProcessOf(EndpointId endpoint) {
  const int* process = Find(TheWorld().process_of, endpoint);
  return process != nullptr ? *process : 0;
}

Hit::Kind KindOf(const Transfer& transfer) {
  if (transfer.atomic) return Hit::Kind::kAtomic;
  if (!transfer.is_message()) return transfer.is_write() ? Hit::Kind::kWrite : Hit::Kind::kRead;
  return (transfer.kind & FI_TAGGED) != 0 ? Hit::Kind::kTaggedSend : Hit::Kind::kSend;
}

// A library destructor runs after the exit handlers, so it sees their violations too.
[[gnu::destructor]] void FailOnUntakenViolations() {
  const std::lock_guard guard(TheWorld().mutex);
  if (TheWorld().violations.empty()) return;
  std::fprintf(stderr, "sim: failing for %zu untaken violations, the first being: %s\n",
               TheWorld().violations.size(), TheWorld().violations.front().c_str());
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

World& TheWorld() {
  static World* const kWorld = WorldFromEnvironment().release();
  return *kWorld;
}

int Reject(int error, const char* format, ...) {
  World& world = TheWorld();
  if (world.violations.size() == kMostViolations) return -error;
  std::array<char, 256> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  world.violations.push_back(std::string(text.data()) + " (" + world.personality.name +
                             ", SIM_SEED=" + std::to_string(world.seed) + ")");
  // Prints immediately, since a crash or a hang may follow.
  std::fprintf(stderr, "sim: violation: %s\n", world.violations.back().c_str());
  return -error;
}

void RefuseVariable(const char* name, const char* expected) {
  std::fprintf(stderr, "sim: %s must be %s\n", name, expected);
  std::abort();
}

void SleepUnlocked(std::chrono::nanoseconds duration) {
  TheWorld().mutex.unlock();
  std::this_thread::sleep_for(duration);
  TheWorld().mutex.lock();
}

int& ProcessOfThisThread() {
  static constinit thread_local int process = 0;
  return process;
}

void NoteHit(const Transfer& transfer, Hit::Cause cause) {
  if (!TheWorld().hit_observer) return;
  TheWorld().hit_observer({cause, KindOf(transfer), ProcessOf(transfer.source.endpoint),
                           ProcessOf(transfer.target.endpoint), transfer.source.nic,
                           transfer.target.nic});
}

void Trace(Event event, std::initializer_list<uint64_t> details) {
  uint64_t& trace = TheWorld().trace;
  trace = Scramble(trace + static_cast<uint64_t>(event) + 1);
  for (const uint64_t detail : details) trace = Scramble(trace + detail);
}

}  // namespace weft::sim
