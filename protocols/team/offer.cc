#include "protocols/team/offer.h"

#include <dlfcn.h>

#include <algorithm>
#include <utility>

namespace weft::team {
namespace {

// Excludes the virtual devices that NCCL has fused.
std::vector<std::string> DeviceNames(Node& node) {
  std::vector<std::string> names;
  for (const Device& device : node.devices().Unfused()) names.push_back(device.Name());
  return names;
}

absl::StatusOr<std::vector<int>> IndicesIn(Node& node, Node& for_messages) {
  const std::vector<std::string> names = DeviceNames(node);
  std::vector<int> indices;
  for (const std::string& name : DeviceNames(for_messages)) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) return absl::NotFoundError(absl::StrCat(name, " cannot write"));
    indices.push_back(static_cast<int>(found - names.begin()));
  }
  return indices;
}

// Under WEFT_DISABLE_GDR Weft does not open the driver, so check whether NCCL has loaded it.
bool HasCudaDriver(const startup::Outfit& outfit) {
  if (outfit.cuda != nullptr) return true;
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (driver != nullptr) dlclose(driver);
  return driver != nullptr && outfit.settings.disable_gdr;
}

// Declines on verbs: a plugin's GIN would replace NCCL's own for InfiniBand, which can do more.
absl::Status CheckNeeded(const startup::Outfit& outfit) {
  if (outfit.inventory.profile().hardware != fabric::Hardware::kVerbs ||
      outfit.settings.one_sided.has_value() || !HasCudaDriver(outfit)) {
    return absl::OkStatus();
  }
  return absl::CancelledError("NCCL has its own for verbs; WEFT_ONE_SIDED=1 takes Weft's");
}

}  // namespace

absl::StatusOr<Offer> Offer::Make(const std::shared_ptr<Node>& for_messages,
                                  Environment environment, Publisher& publisher, Log& log,
                                  DeviceNumbers& numbers) {
  WEFT_ASSIGN_OR_RETURN(const Settings settings, ReadSettings(environment, log));
  if (settings.one_sided == false) return absl::CancelledError("WEFT_ONE_SIDED is off");
  std::shared_ptr<Node> node = for_messages;
  if (node != nullptr) WEFT_RETURN_IF_ERROR(CheckNeeded(node->outfit()));
  if (node == nullptr || !node->serves_one_sided()) {
    // One rail per device, to match the sendrecv devices of the net runtime.
    if (node != nullptr) environment["WEFT_RAILS"] = "1";
    WEFT_ASSIGN_OR_RETURN(node, Node::CreateForOneSided(std::move(environment), publisher, log));
    WEFT_RETURN_IF_ERROR(CheckNeeded(node->outfit()));
    if (for_messages == nullptr) numbers.ApplyTo(*node);
  }
  WEFT_ASSIGN_OR_RETURN(auto indices,
                        IndicesIn(*node, for_messages != nullptr ? *for_messages : *node));
  Offer offer(node, node == for_messages, std::move(indices));
  if (HasCudaDriver(node->outfit())) WEFT_RETURN_IF_ERROR(offer.CheckGpus());
  return offer;
}

absl::StatusOr<int> Offer::IndexOf(int device) const {
  // A shared runtime has the same indices, including those of virtual devices.
  if (shared_) return device;
  if (device >= 0 && device < count()) return indices_[static_cast<size_t>(device)];
  return absl::InvalidArgumentError(
      absl::StrCat("there is no device ", device, "; the indices run from 0 to ", count() - 1));
}

// NCCL keeps its windows and signals in GPU memory, and has no fallback once init has succeeded.
absl::Status Offer::CheckGpus() const {
  const startup::Outfit& outfit = node_->outfit();
  WEFT_RETURN_IF_ERROR(Annotate("GPUDirect is off", outfit.no_gpu_direct));
  for (const int index : indices_) {
    WEFT_ASSIGN_OR_RETURN(const Device device, node_->devices().At(index));
    if (!device.Can(&fabric::Abilities::gpu_pointers) && !device.Can(&fabric::Abilities::dma_buf)) {
      return absl::UnavailableError(absl::StrCat("GPUDirect is off for ", device.Name()));
    }
  }
  return MarkAlarming(Annotate("signals cannot reach GPU memory", outfit.no_gpu_atomics));
}

}  // namespace weft::team
