#include "fabric/address_book.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "core/log.h"
#include "core/status.h"

namespace weft::fabric {
namespace {

// Providers take an address without its length, so it is passed zero-padded and aligned.
struct alignas(8) PaddedAddress {
  explicit PaddedAddress(const Address& address) {
    address.bytes.copy(bytes.data(), Address::kLongest);
  }
  std::array<char, 256> bytes{};
};

constexpr std::string_view kShmPrefix = "fi_shm://";

// shm crashes on the address of an endpoint whose file in /dev/shm is missing.
bool IsVanishedShm(const Address& address) {
  std::string_view name = address.bytes;
  return absl::ConsumePrefix(&name, kShmPrefix) &&
         access(absl::StrCat("/dev/shm/", name).c_str(), F_OK) != 0;
}

// From libfabric 2.5, shm recognises an endpoint of the same process by name and skips part of the
// setup, then crashes when that endpoint replies with more than 4 KiB. A leading slash avoids this.
Address AsStranger(Address address) {
  if (address.bytes.starts_with(absl::StrCat(kShmPrefix, getpid(), ":"))) {
    address.bytes.insert(kShmPrefix.size(), "/");
  }
  return address;
}

}  // namespace

absl::StatusOr<AddressBook::Route> AddressBook::Resolve(const Address& address) {
  auto slot = slots_.find(address.bytes);
  if (slot == slots_.end()) {
    WEFT_RETURN_IF_ERROR(Validate(address));
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    if (vector_ != nullptr) {
      WEFT_ASSIGN_OR_RETURN(index, Insert(*vector_, address));
    }
    slot = slots_.emplace(address.bytes, Slot{index, 0}).first;
  }
  return Route(*this, *slot);
}

absl::Status AddressBook::MoveTo(fid_av& vector, Address own) {
  absl::erase_if(slots_, [](const auto& slot) { return slot.second.routes == 0; });
  // An ordered map makes the insertion order deterministic, for replay.
  std::map<std::string_view, fi_addr_t> indices;
  for (const auto& [address, slot] : slots_) indices[address];
  for (auto& [address, index] : indices) {
    WEFT_ASSIGN_OR_RETURN(index, Insert(vector, {std::string(address)}));
  }
  for (auto& [address, slot] : slots_) slot.index = indices[address];
  vector_ = &vector;
  own_ = std::move(own);
  return absl::OkStatus();
}

// If two addresses differ only in their qkey, efa before 2.6 treats removing the older as removing
// the newer, and crashes on the next removal. So the newest must be removed first.
std::vector<fi_addr_t> AddressBook::Indices() const {
  std::vector<fi_addr_t> indices;
  indices.reserve(slots_.size());
  for (const auto& [address, slot] : slots_) indices.push_back(slot.index);
  std::ranges::sort(indices, std::greater());
  return indices;
}

absl::StatusOr<fi_addr_t> AddressBook::Insert(fid_av& vector, const Address& address) const {
  fi_addr_t index = FI_ADDR_NOTAVAIL;
  const bool disguise = library_.version() >= FI_VERSION(2, 5) && address.bytes != own_.bytes;
  const PaddedAddress padded(disguise ? AsStranger(address) : address);
  const int inserted = fi_av_insert(&vector, padded.bytes.data(), 1, &index, 0, nullptr);
  if (inserted == 1) return index;
  return library_.Error(absl::StrCat("fi_av_insert of ", Describe(address), " beside ",
                                     slots_.size(), " other peers"),
                        inserted < 0 ? inserted : FI_EADDRNOTAVAIL);
}

std::string AddressBook::Describe(const Address& address) const {
  if (vector_ == nullptr) return absl::BytesToHexString(address.bytes);
  std::array<char, 128> text{};
  size_t size = text.size() - 1;
  fi_av_straddr(vector_, PaddedAddress(address).bytes.data(), text.data(), &size);
  return Printable(text.data());
}

absl::Status AddressBook::Validate(const Address& address) const {
  if (address.bytes.empty()) return absl::InvalidArgumentError("the peer's address is empty");
  if (IsVanishedShm(address)) {
    return MarkAlarming(absl::UnavailableError(absl::StrCat("the peer is lost: ", Describe(address),
                                                            " has closed, or is on another host")));
  }
  if (nic_.info->addr_format == FI_ADDR_STR || address.bytes.size() == own_.bytes.size())
    return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the peer's address has ", address.bytes.size(), " bytes and ours has ",
                   own_.bytes.size(), "; does one side use IPv6 and the other IPv4?"));
}

void AddressBook::Drop(Slots::value_type& slot) {
  if (--slot.second.routes != 0 || nic_.profile.keeps_addresses || vector_ == nullptr) return;
  // If the provider refuses the removal, keep the slot for reuse.
  if (fi_av_remove(vector_, &slot.second.index, 1, 0) == 0) slots_.erase(slots_.find(slot.first));
}

}  // namespace weft::fabric
