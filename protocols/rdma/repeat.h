#pragma once

#include <memory>
#include <optional>
#include <span>

#include "core/pages.h"
#include "protocols/rdma/sender.h"

namespace weft::rdma {

// The answer to a Recall: a small message that is sent again, as a write. It has a connection of
// its own, since its first one may have closed; and so fails over like any other.
class Repeat : Pinned {
 public:
  // The sender is new, and is stopped if the message cannot be sent.
  Repeat(Sender& sender, std::span<const std::byte> message);

  // Once the receiver has closed or is lost, gives the sender up and returns true.
  [[nodiscard]] bool TryFinish();

 private:
  absl::Status Start(std::span<const std::byte> message);

  Sender& sender_;
  std::optional<Pages> pages_;
  std::unique_ptr<Registration> registration_;
};

}  // namespace weft::rdma
