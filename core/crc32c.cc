#include "core/crc32c.h"

#include <array>
#include <cstring>

#if defined(__aarch64__)
#include <arm_acle.h>
#include <sys/auxv.h>
#endif

namespace weft {
namespace {

// The CRC state is a polynomial over GF(2), with x^0 in the top bit.
constexpr uint32_t kPolynomial = 0x82f63b78;

constexpr uint32_t TimesX(uint32_t state) { return state >> 1 ^ (state & 1) * kPolynomial; }

constexpr auto kByteTable = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; ++bit) table[byte] = TimesX(table[byte]);
  }
  return table;
}();

uint32_t ExtendByTable(uint32_t state, std::span<const std::byte> bytes) {
  for (const std::byte byte : bytes) {
    state = state >> 8 ^ kByteTable[(state ^ static_cast<uint32_t>(byte)) & 0xff];
  }
  return state;
}

#if defined(__x86_64__)
#define WEFT_CRC_TARGET [[gnu::target("sse4.2")]]
bool HasCrcInstruction() { return __builtin_cpu_supports("sse4.2"); }
WEFT_CRC_TARGET uint64_t CrcWord(uint64_t state, uint64_t word) {
  return __builtin_ia32_crc32di(state, word);
}
#elif defined(__aarch64__)
#define WEFT_CRC_TARGET [[gnu::target("+crc")]]
bool HasCrcInstruction() { return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0; }
WEFT_CRC_TARGET uint64_t CrcWord(uint64_t state, uint64_t word) {
  return __crc32cd(static_cast<uint32_t>(state), word);
}
#endif

#ifdef WEFT_CRC_TARGET

// The instruction has a 3-cycle latency and issues every cycle, so three streams are interleaved.
constexpr size_t kStreamSize = 512;

// For each byte of a CRC state, its contribution to the state after kStreamSize zero bytes.
constexpr auto kShiftTable = [] {
  std::array<uint32_t, 32> per_bit{};
  uint32_t state = 1U << 31;
  for (size_t bit = 0; bit < 8 * kStreamSize; ++bit) state = TimesX(state);
  for (size_t bit = per_bit.size(); bit-- != 0; state = TimesX(state)) per_bit[bit] = state;
  std::array<std::array<uint32_t, 256>, 4> table{};
  for (size_t bit = 0; bit < per_bit.size(); ++bit) {
    for (size_t byte = 0; byte < 256; ++byte) {
      if ((byte >> bit % 8 & 1) != 0) table[bit / 8][byte] ^= per_bit[bit];
    }
  }
  return table;
}();

uint32_t ShiftByStream(uint64_t state) {
  return kShiftTable[0][state & 0xff] ^ kShiftTable[1][state >> 8 & 0xff] ^
         kShiftTable[2][state >> 16 & 0xff] ^ kShiftTable[3][state >> 24 & 0xff];
}

uint64_t WordAt(const std::byte* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

WEFT_CRC_TARGET uint32_t ExtendByInstruction(uint64_t state, std::span<const std::byte> bytes) {
  for (; bytes.size() >= 3 * kStreamSize; bytes = bytes.subspan(3 * kStreamSize)) {
    uint64_t second = 0;
    uint64_t third = 0;
    // The hardware prefetcher does not follow three interleaved streams.
    const std::byte* ahead = bytes.data() + (bytes.size() >= 9 * kStreamSize ? 6 * kStreamSize : 0);
#pragma GCC unroll 4
    for (size_t at = 0; at < kStreamSize; at += 8) {
      if (at % 16 == 0) __builtin_prefetch(ahead + 3 * at);
      state = CrcWord(state, WordAt(&bytes[at]));
      second = CrcWord(second, WordAt(&bytes[kStreamSize + at]));
      third = CrcWord(third, WordAt(&bytes[2 * kStreamSize + at]));
    }
    state = ShiftByStream(ShiftByStream(state) ^ second) ^ third;
  }
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) state = CrcWord(state, WordAt(bytes.data()));
  return ExtendByTable(static_cast<uint32_t>(state), bytes);
}

#endif

}  // namespace

uint32_t Crc32c(std::span<const std::byte> bytes) {
#ifdef WEFT_CRC_TARGET
  if (HasCrcInstruction()) return ~ExtendByInstruction(UINT32_MAX, bytes);
#endif
  return PortableCrc32c(bytes);
}

uint32_t PortableCrc32c(std::span<const std::byte> bytes) {
  return ~ExtendByTable(UINT32_MAX, bytes);
}

}  // namespace weft
