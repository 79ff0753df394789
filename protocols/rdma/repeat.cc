#include "protocols/rdma/repeat.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace weft::rdma {

Repeat::Repeat(Sender& sender, std::span<const std::byte> message) : sender_(sender) {
  if (const absl::Status status = Start(message); !status.ok()) {
    std::ignore = sender_.Report(Annotate("cannot send a message again", status));
    sender_.Stop(status);
  }
}

bool Repeat::TryFinish() {
  if (!sender_.stopped() || sender_.LendsBuffers()) return false;
  sender_.Release();
  return true;
}

absl::Status Repeat::Start(std::span<const std::byte> message) {
  WEFT_ASSIGN_OR_RETURN(Pages pages, Pages::Map(std::max<size_t>(message.size(), 1)));
  const std::span<std::byte> bytes = pages_.emplace(std::move(pages)).bytes().first(message.size());
  std::ranges::copy(message, bytes.begin());
  Registry& registry = sender_.station().RegistryFor(sender_.direction());
  WEFT_ASSIGN_OR_RETURN(registration_, registry.Register(bytes));
  const Message again{bytes, 0, registration_.get()};
  return sender_.Submit({&again, 1}).status();
}

}  // namespace weft::rdma
