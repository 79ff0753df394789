#include "fabric/endpoint.h"

#include <array>
#include <utility>

#include "absl/memory/memory.h"
#include "core/status.h"

namespace weft::fabric {

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Open(const Library& library,
                                                         const Device& device,
                                                         const Settings& settings, Log& log) {
  WEFT_ASSIGN_OR_RETURN(Objects objects, Objects::Open(library, *device.info, settings));
  WEFT_ASSIGN_OR_RETURN(Address own, objects.Name(library));
  return absl::WrapUnique(
      new Endpoint(library, device, settings, log, std::move(objects), std::move(own)));
}

Endpoint::Endpoint(const Library& library, const Device& device, const Settings& settings, Log& log,
                   Objects objects, Address own)
    : library_(library),
      device_(device),
      log_(log),
      objects_(std::move(objects)),
      addresses_(library, *objects_.vector, device.info->addr_format, std::move(own)),
      registrar_(library, *device.info->domain_attr, *objects_.domain, *objects_.endpoint),
      batch_(settings.cq_read_count) {
  if (device_.graveyard) device_.graveyard->CountLiving();
}

Endpoint::~Endpoint() {
  Shut();
  if (device_.graveyard) device_.graveyard->Bury(std::make_shared<Objects>(std::move(objects_)));
}

PostResult Endpoint::ReceiveTagged(Buffer first, Buffer second, uint64_t tag,
                                   Operation& operation) {
  const std::array<iovec, 2> parts = {
      {{first.bytes.data(), first.bytes.size()}, {second.bytes.data(), second.bytes.size()}}};
  std::array descriptors = {first.descriptor, second.descriptor};
  return PostResult(fi_trecvv(objects_.endpoint.get(), parts.data(), descriptors.data(),
                              parts.size(), FI_ADDR_UNSPEC, tag, 0, &operation));
}

void Endpoint::Shut() {
  registrar_.ReleaseEndpoint();
  // shm writes to a buffer only while it is polled, so not polling does as much as closing.
  if (!device_.graveyard) objects_.endpoint.reset();
}

ssize_t Endpoint::Dispatch(ssize_t count) {
  for (ssize_t total = 0;; count = Read()) {
    if (count < 0) [[unlikely]] {
      if (count == -FI_EAVAIL) count = DispatchError();
      if (count == -FI_EAGAIN) return total;
      if (count < 0) {
        queue_failure_ = library_.Error("fi_cq_read", count);
        return count;
      }
      ++total;
      continue;
    }
    for (const fi_cq_msg_entry& entry : std::span(batch_.data(), static_cast<size_t>(count))) {
      // Some providers report an injected message, which has no operation.
      if (auto* operation = static_cast<Operation*>(entry.op_context)) [[likely]] {
        operation->handler(*operation, entry.len, nullptr);
      }
    }
    total += count;
    // A short batch emptied the queue, and on tcp reading again would cost a system call.
    if (static_cast<size_t>(count) < batch_.size()) return total;
  }
}

ssize_t Endpoint::DispatchError() {
  fi_cq_err_entry entry{};
  const ssize_t count = fi_cq_readerr(objects_.queue.get(), &entry, 0);
  if (count <= 0) return count == 0 ? -FI_EAGAIN : count;

  std::string what = (entry.flags & FI_RECV) != 0 ? "a receive failed" : "a send failed";
  // Over IP the provider's own code is merely whatever errno held.
  if (!device_.profile.over_ip && entry.prov_errno != 0) {
    std::array<char, 256> text{};
    const char* detail = fi_cq_strerror(objects_.queue.get(), entry.prov_errno, entry.err_data,
                                        text.data(), text.size() - 1);
    if (detail != nullptr) absl::StrAppend(&what, " (", Printable(detail), ")");
  }
  const OperationError error{std::abs(entry.err), library_.Error(what, entry.err)};
  if (auto* operation = static_cast<Operation*>(entry.op_context)) {
    operation->handler(*operation, 0, &error);
  } else {
    log_.WarnOnce(absl::StrCat(device_.name, ": ", error.status.message()));
  }
  return count;
}

}  // namespace weft::fabric
