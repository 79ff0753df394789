#pragma once

#include <unistd.h>

#include <cstdint>

#include "core/check.h"

namespace weft {

// Reads from the kernel each time, because a forked child would repeat a generator's sequence.
inline uint64_t RandomU64() {
  uint64_t word = 0;
  Check(getentropy(&word, sizeof(word)) == 0, "the kernel has getrandom, as it does from 3.17 on");
  return word;
}

}  // namespace weft
