#pragma once

#include <memory>
#include <vector>

#include "protocols/device_numbers.h"
#include "protocols/node.h"

namespace weft::team {

// The devices that the GIN and RMA plugins expose. They have the same indices as the net plugin's
// devices, since NCCL before 2.29.7 passes a net device index.
class Offer {
 public:
  // `net_runtime` is null if NCCL does not use Weft as its network, and only then is `numbers`
  // used. An error is the reason to decline, and is marked for stderr if only software is missing.
  static absl::StatusOr<Offer> Make(const std::shared_ptr<Node>& for_messages,
                                    Environment environment, Publisher& publisher, Log& log,
                                    DeviceNumbers& numbers);

  const std::shared_ptr<Node>& node() const { return node_; }
  // True if the runtime is also the net plugin's.
  bool shared() const { return shared_; }
  int count() const { return static_cast<int>(indices_.size()); }
  // Maps NCCL's device index to the runtime's.
  absl::StatusOr<int> IndexOf(int device) const;

 private:
  Offer(std::shared_ptr<Node> node, bool shared, std::vector<int> indices)
      : node_(std::move(node)), shared_(shared), indices_(std::move(indices)) {}

  absl::Status CheckGpus() const;

  std::shared_ptr<Node> node_;
  bool shared_;
  std::vector<int> indices_;
};

}  // namespace weft::team
