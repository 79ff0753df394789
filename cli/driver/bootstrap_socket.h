#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/bytes.h"
#include "core/clock.h"
#include "core/file_descriptor.h"
#include "core/status.h"

namespace weft::driver {

// A blocking out-of-band socket for connect handles and commands, like NCCL's bootstrap network. A
// read or write that makes no progress for `timeout` fails.
class BootstrapSocket {
 public:
  // How long `is_expected_client` should wait for a hello. A silent stray connection delays the
  // real client by this much.
  static constexpr Duration kHelloTimeout = std::chrono::seconds(2);

  static absl::StatusOr<std::pair<BootstrapSocket, BootstrapSocket>> CreatePair(Duration timeout);
  // Listens on `address` (HOST:PORT or [IPV6]:PORT) and returns the first connection that passes
  // `is_expected_client`. Other connections are closed.
  static absl::StatusOr<BootstrapSocket> AcceptOne(
      const std::string& address, Duration timeout,
      absl::FunctionRef<bool(BootstrapSocket&)> is_expected_client);
  // Retries for the shorter of `timeout` and `max_retry_time`, as the server may still be starting.
  static absl::StatusOr<BootstrapSocket> Connect(
      const std::string& address, Duration timeout,
      Duration max_retry_time = std::chrono::seconds(10));
  // Checks only the syntax.
  static absl::Status CheckAddress(const std::string& address);

  template <Packed T>
  absl::Status Write(const T& value) {
    return WriteBytes(BytesOf(value));
  }
  template <Packed T>
  absl::StatusOr<T> Read() {
    T value;
    WEFT_RETURN_IF_ERROR(ReadBytes(std::as_writable_bytes(std::span(&value, 1))));
    return value;
  }

  template <Packed T>
  absl::Status WriteAll(const std::vector<T>& values) {
    return WriteBytes(std::as_bytes(std::span(values)));
  }
  template <Packed T>
  absl::StatusOr<std::vector<T>> ReadAll(size_t count) {
    std::vector<T> values(count);
    WEFT_RETURN_IF_ERROR(ReadBytes(std::as_writable_bytes(std::span(values))));
    return values;
  }

  // A length-prefixed string of up to 1 MiB. `limit` bounds the whole read, however slow.
  absl::Status WriteText(std::string_view text);
  absl::StatusOr<std::string> ReadText(Duration limit);

  // Returns once the other side has called it too.
  absl::Status Barrier();
  // Returns false on timeout. A close by the peer counts as readable.
  bool WaitReadable(Duration time) const;
  // Whether the peer has closed the socket and no unread data remains.
  bool peer_closed() const;

 private:
  BootstrapSocket(FileDescriptor socket, Duration timeout);

  absl::Status WriteBytes(std::span<const std::byte> bytes);
  absl::Status ReadBytes(std::span<std::byte> bytes);
  absl::Status ReadBytesUntil(Instant deadline, std::span<std::byte> bytes);

  FileDescriptor socket_;
};

}  // namespace weft::driver
