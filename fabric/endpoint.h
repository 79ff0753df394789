#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <memory>
#include <optional>
#include <span>

#include "fabric/address_book.h"
#include "fabric/nic.h"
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

// Where a write or read goes, in the terms of the target's registration.
struct RemoteBuffer {
  uint64_t address;
  RemoteKey key;
};

enum class AtomicKind : uint8_t { kAdd, kSwap, kCompareSwap };

// An atomic's words in host memory, which one descriptor covers. Of each, `width` bytes count.
struct AtomicCall {
  struct Words {
    uint64_t operand;
    uint64_t expected;
    uint64_t old;
  };

  AtomicKind kind;
  size_t width;
  bool fetches;
  Words& words;
  void* descriptor;
};

// Those that every endpoint on the NIC is opened with.
EndpointOptions OptionsFor(const Nic& nic);

// tcp answers a read with 16 bytes of header and then the data, which the kernel copies into fresh
// pages. AMD's Zen 3 is three times slower at a copy that lies 1 to 31 bytes further into its page
// than the original, as it would for page-aligned data. Reading so many bytes last aligns the two.
size_t HeadToReadLast(const Nic& nic, uint64_t address_in_owner, size_t size);

// A reliable-datagram endpoint, whose completions its rail reads. Not thread-safe, except for
// registrar().
class Endpoint : Pinned {
 public:
  static absl::StatusOr<std::unique_ptr<Endpoint>> Open(const Library& library, const Nic& nic,
                                                        std::shared_ptr<DomainObjects> domain,
                                                        IdPool& keys,
                                                        const EndpointOptions& options);

  const Nic& nic() const { return nic_; }
  AddressBook& addresses() { return addresses_; }
  Registrar& registrar() { return registrar_; }
  // False between the two steps of a fence.
  bool open() const { return objects_.endpoint != nullptr; }
  size_t InjectSize() const;
  size_t LargestSend() const;
  absl::Status Error(std::string_view call, PostResult result) const {
    return library_.Error(call, result.code());
  }

  PostResult Send(Buffer buffer, fi_addr_t to, Operation& operation) {
    return Count(fi_send(objects_.endpoint.get(), buffer.bytes.data(), buffer.bytes.size(),
                         buffer.descriptor, to, &operation));
  }
  // The two injects copy at most InjectSize() bytes of host memory at once, and have no completion.
  PostResult Inject(std::span<const std::byte> bytes, fi_addr_t to) {
    return PostResult(fi_inject(objects_.endpoint.get(), bytes.data(), bytes.size(), to));
  }
  PostResult Receive(Buffer buffer, Operation& operation) {
    return Count(fi_recv(objects_.endpoint.get(), buffer.bytes.data(), buffer.bytes.size(),
                         buffer.descriptor, FI_ADDR_UNSPEC, &operation));
  }
  PostResult SendTagged(Buffer buffer, fi_addr_t to, uint64_t tag, Operation& operation) {
    return Count(fi_tsend(objects_.endpoint.get(), buffer.bytes.data(), buffer.bytes.size(),
                          buffer.descriptor, to, tag, &operation));
  }
  PostResult InjectTagged(std::span<const std::byte> bytes, fi_addr_t to, uint64_t tag) {
    return PostResult(fi_tinject(objects_.endpoint.get(), bytes.data(), bytes.size(), to, tag));
  }
  PostResult ReceiveTagged(Buffer buffer, uint64_t tag, Operation& operation) {
    return Count(fi_trecv(objects_.endpoint.get(), buffer.bytes.data(), buffer.bytes.size(),
                          buffer.descriptor, FI_ADDR_UNSPEC, tag, 0, &operation));
  }
  // Fills `first`, and then `second`.
  PostResult ReceiveTagged(Buffer first, Buffer second, uint64_t tag, Operation& operation);
  // The receive still completes: with FI_ECANCELED, or as usual if a message had matched it.
  void Cancel(Operation& receive) { fi_cancel(&objects_.endpoint->fid, &receive); }

  // Completes only once the bytes are in place, where the profile says that the provider can tell.
  // The target's rail hears of `immediate`, if any, when they are.
  PostResult Write(Buffer buffer, fi_addr_t to, RemoteBuffer target,
                   std::optional<uint64_t> immediate, Operation& operation);
  PostResult Read(Buffer buffer, fi_addr_t from, RemoteBuffer source, Operation& operation);
  // The same for a source whose address in its own process is known, which can make it faster.
  PostResult Read(Buffer buffer, fi_addr_t from, RemoteBuffer source, uint64_t address_in_owner,
                  Operation& operation);
  // Completes only once it has been applied.
  PostResult Atomic(AtomicCall call, fi_addr_t to, RemoteBuffer target, Operation& operation);

 private:
  friend class Closer;
  friend class Rail;

  Endpoint(const Library& library, const Nic& nic, std::shared_ptr<DomainObjects> domain,
           IdPool& keys, const EndpointOptions& options, EndpointObjects objects, Address own);

  // For a post that has a completion.
  PostResult Count(ssize_t code) {
    if (code == 0) ++domain_->pending;
    return PostResult(code);
  }

  // For one whose registrar is unbound, and whose libfabric endpoint has been closed.
  absl::Status Reopen(const std::shared_ptr<DomainObjects>& domain, Registrar::Regions regions);

  const Library& library_;
  const Nic& nic_;
  const EndpointOptions options_;
  // Shared by a rail's endpoints, unless closing one blocks. It then goes with the endpoint, and is
  // null while that is closed.
  std::shared_ptr<DomainObjects> domain_;
  EndpointObjects objects_;
  AddressBook addresses_;
  Registrar registrar_;
};

}  // namespace weft::fabric
