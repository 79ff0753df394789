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

// A blocking socket beside the plugin, for handles and orders: what NCCL's bootstrap is to NCCL.
// A read or write that makes no progress for `patience` fails.
class Line {
 public:
  // For `welcome`: a caller that says nothing keeps the true one waiting for so long.
  static constexpr Duration kTimeToGreet = std::chrono::seconds(2);

  static absl::StatusOr<std::pair<Line, Line>> Pair(Duration patience);
  // `address` is HOST:PORT or [IPV6]:PORT. Binds only that address, and takes one caller. It hangs
  // up on each that is not `welcome`, and waits on for another.
  static absl::StatusOr<Line> AcceptOne(const std::string& address, Duration patience,
                                        absl::FunctionRef<bool(Line&)> welcome);
  // Keeps trying for `patience`, or `at_most`, as the other side may still be starting.
  static absl::StatusOr<Line> Dial(const std::string& address, Duration patience,
                                   Duration at_most = std::chrono::seconds(10));
  // Only its form.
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

  // Up to 1 MiB, with its length. A read ends within `limit`, however slowly the bytes come.
  absl::Status WriteText(std::string_view text);
  absl::StatusOr<std::string> ReadText(Duration limit);

  // Returns once the other side has called it too.
  absl::Status Meet();
  // Its closing counts as input.
  bool HasInputWithin(Duration time) const;
  // Whether the other side has closed, and left nothing to read.
  bool hung_up() const;

 private:
  Line(FileDescriptor socket, Duration patience);

  absl::Status WriteBytes(std::span<const std::byte> bytes);
  absl::Status ReadBytes(std::span<std::byte> bytes);
  absl::Status ReadBytesBy(Instant deadline, std::span<std::byte> bytes);

  FileDescriptor socket_;
};

}  // namespace weft::driver
