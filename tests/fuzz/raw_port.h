#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "fabric/rail.h"
#include "protocols/link/wire.h"
#include "protocols/rdma/wire.h"
#include "tests/fuzz/input.h"

namespace weft::fuzz {

// An endpoint that sends any bytes to any address, and ignores errors.
class RawPort : Pinned {
 public:
  // Larger than any packet that sendrecv accepts.
  static constexpr size_t kLongest = link::kSmallestPacket + 64;

  explicit RawPort(std::unique_ptr<fabric::Rail> rail);
  ~RawPort() { rail_->Shut(); }

  const std::string& address() const { return endpoint_.addresses().own().bytes; }
  // A remotely writable buffer of kMaxSize bytes.
  rdma::Target target() const;

  void Send(const std::string& to, std::span<const std::byte> bytes);
  void SendTagged(const std::string& to, uint64_t tag, std::span<const std::byte> bytes);
  void Write(const std::string& to, fabric::RemoteBuffer target, size_t size, uint32_t immediate);
  // Returns the untagged messages that have arrived.
  std::vector<Bytes> Poll();

 private:
  struct Parcel : fabric::Operation {
    Parcel() : Operation(&OnCompletion) {}

    bool posted = false;
    size_t received = 0;
    std::array<std::byte, kLongest> bytes;
  };
  struct Memory {
    std::array<Parcel, 4> incoming;
    std::array<Parcel, 16> outgoing;
    std::array<std::byte, kLargestSize> target;
  };
  using Poster = absl::FunctionRef<fabric::PostResult(fabric::Buffer, fi_addr_t, Parcel&)>;

  static void OnCompletion(fabric::Operation& operation, size_t length,
                           const fabric::OperationError* error);
  void Post(const std::string& to, std::span<const std::byte> bytes, Poster post);

  const std::unique_ptr<fabric::Rail> rail_;
  fabric::Endpoint& endpoint_;
  const std::unique_ptr<Memory> memory_ = std::make_unique<Memory>();
  std::unique_ptr<fabric::MemoryRegion> own_region_;
  std::unique_ptr<fabric::MemoryRegion> target_region_;
  absl::flat_hash_map<std::string, fabric::AddressBook::Route> routes_;
};

}  // namespace weft::fuzz
