#pragma once

#include <sys/types.h>

#include <memory>
#include <span>

#include "tests/soft_efa/command_channel.h"
#include "tests/soft_efa/device/mistakes.h"

namespace weft::soft_efa {

struct Unmap {
  void operator()(Doorbells* start) const;

  size_t bytes;
};
using Mapping = std::unique_ptr<Doorbells, Unmap>;

// One open NIC in one process, with access to that process's memory. Hardware would access the
// pages that were pinned at registration; this accesses whatever is mapped at the time.
struct Client {
  // Maps one of the process's file descriptors. Returns null on failure.
  Mapping Map(int descriptor, size_t bytes) const;
  // Both return false if the process is dying.
  bool Read(uint64_t address, std::span<std::byte> bytes, MistakeLog& mistakes) const;
  bool Write(uint64_t address, std::span<std::byte> bytes, MistakeLog& mistakes) const;

  pid_t process;
  NicName nic{};
};

}  // namespace weft::soft_efa
