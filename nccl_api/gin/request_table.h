#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "core/ring_queue.h"
#include "nccl_api/gin/window_table.h"
#include "runtime/transport.h"

namespace weft::gin {

// Identifies a request from its start until the test that finds it done. Never 0.
enum class RequestId : uint64_t {};

struct Signal {
  WindowOffset target;
  uint64_t addend;
  // A strong signal is ordered after all earlier puts to its rank. A weak one is ordered after its
  // own put and earlier puts without a signal, since NCCL's kernels split puts, and send some
  // signals separately.
  bool strong;
};

// A put or a get. `local` and `remote` are ignored if `size` is 0.
struct Transfer {
  bool is_plain_put() const { return !is_get && !signal; }

  bool is_get = false;
  uint32_t rank = 0;
  WindowOffset local{};
  WindowOffset remote{};
  size_t size = 0;
  std::optional<Signal> signal;
};

struct TestResult {
  bool done = false;
  // A failed request is never done, and may be tested again.
  ResultCode result_code = ResultCode::kSuccess;
};

// A team's transfers and flushes, with no limit on their number. Not thread-safe: calls must also
// exclude the transport's Progress.
class RequestTable : NonMovable {
 public:
  RequestTable(onesided::Transport& transport, std::span<onesided::Peer* const> peers,
               uint32_t rank, const WindowTable& windows, Log& log)
      : transport_(transport), peers_(peers), rank_(rank), windows_(windows), log_(log) {}

  absl::StatusOr<RequestId> Start(const Transfer& transfer);
  // Makes the data of all earlier gets visible to the GPU. Returns nullopt if it already is.
  std::optional<RequestId> StartFlush();
  // Polls the transport unless the request is complete.
  absl::StatusOr<TestResult> Test(RequestId id);
  void Progress();

  // The serial number of the latest request, for HasInflightUpTo.
  uint64_t last_serial() const { return last_serial_; }
  bool HasInflightUpTo(uint64_t max_serial) const;
  bool any_failed() const { return any_failed_; }

 private:
  struct Request {
    enum class State : uint8_t { kFree, kInflight, kFlushing, kComplete };

    State state = State::kFree;
    uint32_t generation = 1;
    uint64_t serial = 0;
    Transfer transfer;
    // Null for a window that the transfer does not use.
    Window* local = nullptr;
    Window* remote = nullptr;
    Window* signal_window = nullptr;
    // For a flush: the number of earlier gets that are still in flight.
    size_t earlier_gets = 0;
    ResultCode result_code = ResultCode::kSuccess;
  };

  uint32_t Allocate(Request::State state);
  RequestId IdOf(uint32_t index) const;
  void Free(uint32_t index);
  absl::Status FindWindows(Request& request) const;
  bool IsFlush(const Request& request) const;
  absl::StatusOr<onesided::Outcome> Submit(uint32_t index);
  void OnTransferDone(uint32_t index, const absl::Status& status);
  void FlushWindows(uint32_t index);
  void Complete(Request& request, const absl::Status& status);

  onesided::Transport& transport_;
  const std::span<onesided::Peer* const> peers_;
  const uint32_t rank_;
  const WindowTable& windows_;
  Log& log_;

  std::vector<Request> requests_;
  std::vector<uint32_t> free_;
  // Transfers that found the transport busy, and all later ones, as signals rely on order.
  RingQueue<uint32_t> backlog_;
  std::vector<uint32_t> waiting_flushes_;
  // Per rank, the number of puts without a signal that have not completed successfully.
  std::vector<size_t> plain_puts_ = std::vector<size_t>(peers_.size());
  uint64_t last_serial_ = 0;
  size_t inflight_gets_ = 0;
  bool any_unflushed_ = false;
  bool any_failed_ = false;
};

}  // namespace weft::gin
