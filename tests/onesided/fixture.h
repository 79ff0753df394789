#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/environment.h"
#include "core/mapped_pages.h"
#include "runtime/transport.h"
#include "tests/support/must.h"
#include "tests/support/process.h"

// Building blocks of one-sided tests. An unexpected error ends the test.

namespace weft::onesided {

using test::Eventually;
using test::Must;

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

// A runtime, and the warnings that it has logged.
class TestRuntime : NonMovable {
 public:
  // `settings` override the process's environment.
  explicit TestRuntime(const Environment& settings = {});

  // Opens a transport with `nics` as its rails.
  std::unique_ptr<Transport> Open(Transport::Options options = {},
                                  const std::vector<int>& nics = {0});
  std::vector<std::string> TakeWarnings();

 private:
  std::mutex mutex_;
  std::vector<std::string> warnings_;
  Log log_;
  std::shared_ptr<Runtime> runtime_;
};

Peer& AddPeer(Transport& transport, const WorkerAddress& address);

// Zeroed, registered memory of the host or of the stand-in CUDA driver. The destructor frees it
// without deregistering, so no operation may still use it.
class TestRegion : NonMovable {
 public:
  TestRegion(Transport& owner, size_t size, AccessFlags flags = kAllAccess,
             std::optional<int> gpu = {});
  ~TestRegion();

  Region* region() const { return region_; }
  // key(), at() and bytes() stay valid after the region is deregistered.
  const Rkey& key() const { return key_; }
  Remote at(size_t offset = 0) const { return {key_, key_.address + offset}; }
  // The CPU-accessible view of the memory.
  std::span<std::byte> bytes() const { return host_view_; }

  Local part(size_t offset, size_t size) const {
    return {registered_.subspan(offset, size), region_};
  }
  Local all() const { return {registered_, region_}; }
  std::atomic_ref<uint64_t> word(size_t index) const {
    return std::atomic_ref(reinterpret_cast<uint64_t*>(host_view_.data())[index]);
  }

 private:
  std::optional<MappedPages> pages_;
  std::span<std::byte> registered_;
  std::span<std::byte> host_view_;
  Region* region_;
  Rkey key_;
};

// Records the completion of one operation. A second callback fails the test.
class CompletionRecord : NonMovable {
 public:
  Callback callback() { return {OnCompletion, {this}}; }

  bool completed() const { return completed_; }
  // Calls Progress until the operation completes.
  const absl::Status& Await(Transport& transport);

  absl::Status status;
  Peer* peer = nullptr;
  std::byte* local = nullptr;
  Region* region = nullptr;

 private:
  static void OnCompletion(const Callback::Args& report);

  std::atomic<bool> completed_ = false;
};

// Repeats a call for as long as the transport is busy.
template <typename Call>
Outcome RetryWhileBusy(Transport& transport, Call call) {
  Outcome outcome = Outcome::kBusy;
  Eventually([&] {
    outcome = Must(call());
    if (outcome == Outcome::kBusy) transport.Progress();
    return outcome != Outcome::kBusy;
  });
  return outcome;
}

}  // namespace weft::onesided
