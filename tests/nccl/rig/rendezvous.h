#pragma once

#include <nccl.h>

#include <span>

#include "absl/status/statusor.h"
#include "core/mapped_pages.h"

namespace weft::nccl_rig {

// Only turns a hang into a failure; nothing is expected to come near it.
inline constexpr std::chrono::seconds kHangTimeout(90);

// Stands in for a job launcher: a barrier, and shared memory for NCCL's unique id. It works for
// threads, and for processes that are forked after its creation.
class Rendezvous {
 public:
  static constexpr int kMaxRanks = 64;

  static absl::StatusOr<Rendezvous> Create();

  // Returns once each of `ranks` has called it as often as `rank` has.
  absl::Status Barrier(int rank, std::span<const int> ranks);
  // One rank writes the id before a barrier, and the others read it afterwards.
  ncclUniqueId& id();

 private:
  struct Shared;

  explicit Rendezvous(MappedPages pages) : pages_(std::move(pages)) {}

  Shared& shared();

  MappedPages pages_;
};

}  // namespace weft::nccl_rig
