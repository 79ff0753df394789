#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/use_count.h"
#include "protocols/control/path.h"
#include "protocols/rma/retry_policy.h"

namespace weft::rma {

// One write, read or atomic in the Engine. It must not move or be destroyed between Engine::Add and
// Client::OnDone.
class Transfer {
 public:
  enum class Kind : uint8_t {
    kWrite,
    kRead,
    // It is not striped, and goes only to the peer's kAtomicRail.
    kAtomic,
  };
  // Atomics of different NICs are not atomic against each other, so all go to the peer's first NIC.
  static constexpr control::RemoteRail kAtomicRail{0};

  // Posts no more stripes. Once the posted ones have completed, the client gets OnAwaitsAnswer.
  void Suspend() { recovery().suspended = true; }
  // Between Client::OnAwaitsAnswer and Engine::Resume.
  bool awaits_answer() const { return recovery_ != nullptr && recovery_->awaits_answer; }
  // The path of the latest stripe that may or may not have taken effect, or null.
  control::Path* unconfirmed_path() const {
    return recovery_ != nullptr ? recovery_->unconfirmed_path : nullptr;
  }
  // The provider's latest error for one of the stripes.
  absl::Status last_error() const {
    return recovery_ != nullptr ? recovery_->last_error : absl::OkStatus();
  }

  // Once either side sets it, no more stripes are posted.
  absl::Status failure;

 private:
  friend class Engine;

  // Allocated at the first fault, so that a transfer without one does not pay for it.
  struct Recovery {
    // Posted ranges that may have landed, or still may; and ranges that are safe to send again.
    std::vector<std::span<std::byte>> unconfirmed;
    std::vector<std::span<std::byte>> to_resend;
    UseCount::Guard counted_as_unconfirmed;
    control::Path* unconfirmed_path = nullptr;
    absl::Status last_error;
    RetryPolicy::Attempts attempts;
    bool suspended = false;
    bool awaits_answer = false;
  };

  Recovery& recovery() {
    if (recovery_ == nullptr) recovery_ = std::make_unique<Recovery>();
    return *recovery_;
  }
  bool may_post() const { return failure.ok() && (recovery_ == nullptr || !recovery_->suspended); }

  std::byte* start_ = nullptr;
  // The range to stripe next.
  std::span<std::byte> unstriped_;
  std::unique_ptr<Recovery> recovery_;
  uint32_t unfinished_stripes_ = 0;
  Kind kind_ = Kind::kWrite;
  bool queued_ = false;
};

}  // namespace weft::rma
