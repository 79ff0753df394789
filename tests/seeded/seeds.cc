#include "tests/seeded/seeds.h"

#include <algorithm>
#include <cstdlib>

namespace weft::seeded {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no other thread runs
  return value != nullptr ? value : "";
}

}  // namespace

uint64_t NumberIn(const char* variable, uint64_t otherwise) {
  const std::string text = Variable(variable);
  return text.empty() ? otherwise : std::stoull(text);
}

sim::Dice DiceFor(uint64_t seed) {
  for (const char letter : Variable("SIM_PERSONALITY")) {
    seed = sim::Scramble(seed) + static_cast<uint64_t>(letter);
  }
  return sim::Dice(seed);
}

Provider ThisProvider() {
  const std::string personality = Variable("SIM_PERSONALITY");
  return {.has_tags = personality != "efa-direct", .sendrecv_reaches_gpus = personality != "verbs"};
}

uint64_t Floor(uint64_t per_100_jobs, uint64_t jobs) {
  constexpr uint64_t kFewJobs = 12;
  return per_100_jobs * (std::max(jobs, kFewJobs) - kFewJobs) / 100;
}

}  // namespace weft::seeded
