#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <memory>
#include <span>
#include <vector>

#include "core/log.h"
#include "fabric/address_book.h"
#include "fabric/device.h"
#include "fabric/objects.h"
#include "fabric/operation.h"
#include "fabric/registrar.h"

namespace weft::fabric {

// What a provider said to a post: it took the operation, it is busy (poll and try again), or it
// failed.
class [[nodiscard]] PostResult {
 public:
  explicit PostResult(ssize_t code) : code_(code) {}
  bool posted() const { return code_ == 0; }
  // shm in 1.17 reports a full receive queue as a lack of memory.
  bool busy() const { return code_ == -FI_EAGAIN || code_ == -FI_ENOMEM; }
  ssize_t code() const { return code_; }

 private:
  ssize_t code_;
};

struct Buffer {
  std::span<std::byte> bytes;
  void* descriptor;
};

// A reliable-datagram endpoint with a domain, queue and address vector of its own, so that it
// shares no provider lock or failure with another. Not thread-safe, except for registrar().
class Endpoint : Pinned {
 public:
  static absl::StatusOr<std::unique_ptr<Endpoint>> Open(const Library& library,
                                                        const Device& device,
                                                        const Settings& settings, Log& log);
  ~Endpoint();

  const Device& device() const { return device_; }
  AddressBook& addresses() { return addresses_; }
  Registrar& registrar() { return registrar_; }
  size_t inject_size() const { return device_.info->tx_attr->inject_size; }
  absl::Status Error(std::string_view call, PostResult result) const {
    return library_.Error(call, result.code());
  }

  PostResult Send(Buffer buffer, fi_addr_t to, Operation& operation) {
    return PostResult(fi_send(objects_.endpoint.get(), buffer.bytes.data(), buffer.bytes.size(),
                              buffer.descriptor, to, &operation));
  }
  PostResult Receive(Buffer buffer, Operation& operation) {
    return PostResult(fi_recv(objects_.endpoint.get(), buffer.bytes.data(), buffer.bytes.size(),
                              buffer.descriptor, FI_ADDR_UNSPEC, &operation));
  }
  PostResult SendTagged(Buffer buffer, fi_addr_t to, uint64_t tag, Operation& operation) {
    return PostResult(fi_tsend(objects_.endpoint.get(), buffer.bytes.data(), buffer.bytes.size(),
                               buffer.descriptor, to, tag, &operation));
  }
  // Copies at most inject_size() bytes at once, and has no completion.
  PostResult InjectTagged(std::span<const std::byte> bytes, fi_addr_t to, uint64_t tag) {
    return PostResult(fi_tinject(objects_.endpoint.get(), bytes.data(), bytes.size(), to, tag));
  }
  PostResult ReceiveTagged(Buffer buffer, uint64_t tag, Operation& operation) {
    return PostResult(fi_trecv(objects_.endpoint.get(), buffer.bytes.data(), buffer.bytes.size(),
                               buffer.descriptor, FI_ADDR_UNSPEC, tag, 0, &operation));
  }
  // Fills `first`, and then `second`.
  PostResult ReceiveTagged(Buffer first, Buffer second, uint64_t tag, Operation& operation);
  // The receive still completes: with FI_ECANCELED, or as usual if a message had matched it.
  void Cancel(Operation& receive) { fi_cancel(&objects_.endpoint->fid, &receive); }

  // Makes progress, and runs the handlers of finished operations. Returns how many there were, or
  // a negative number if the queue itself has failed, as queue_failure() then explains.
  ssize_t Poll() {
    const ssize_t count = Read();
    return count == -FI_EAGAIN ? 0 : Dispatch(count);
  }
  const absl::Status& queue_failure() const { return queue_failure_; }

  // Takes every operation and buffer back from the provider, without running a handler. After it,
  // nothing may be posted, cancelled or polled.
  void Shut();

 private:
  Endpoint(const Library& library, const Device& device, const Settings& settings, Log& log,
           Objects objects, Address own);

  ssize_t Read() { return fi_cq_read(objects_.queue.get(), batch_.data(), batch_.size()); }
  ssize_t Dispatch(ssize_t count);
  ssize_t DispatchError();

  const Library& library_;
  const Device& device_;
  Log& log_;
  Objects objects_;
  AddressBook addresses_;
  Registrar registrar_;
  std::vector<fi_cq_msg_entry> batch_;
  absl::Status queue_failure_;
};

}  // namespace weft::fabric
