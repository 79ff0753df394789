#pragma once

#include <unistd.h>

#include <cstdint>

#include "core/check.h"

namespace weft {

// Straight from the kernel: a generator's state would be repeated in a forked child.
inline uint64_t RandomWord() {
  uint64_t word = 0;
  Check(getentropy(&word, sizeof(word)) == 0, "the kernel has getrandom, as it does from 3.17 on");
  return word;
}

}  // namespace weft
