#pragma once

#include <memory>
#include <vector>

#include "protocols/device_numbers.h"
#include "protocols/node.h"

namespace weft::team {

// The devices on which teams can form. They have the indices of those for messages, since NCCL
// before 2.29.7 picks one of those.
class Offer {
 public:
  // `for_messages` is null unless NCCL uses Weft as its network; only then are `numbers` used. A
  // failure is the reason to decline, and is alarming if the node could serve, and lacks only some
  // software.
  static absl::StatusOr<Offer> Make(const std::shared_ptr<Node>& for_messages,
                                    Environment environment, Publisher& publisher, Log& log,
                                    DeviceNumbers& numbers);

  const std::shared_ptr<Node>& node() const { return node_; }
  // The node also carries messages.
  bool shared() const { return shared_; }
  int count() const { return static_cast<int>(indices_.size()); }
  // The node's own index of a device.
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
