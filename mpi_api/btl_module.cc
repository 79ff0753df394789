#include "mpi_api/btl_module.h"

#include <cstdlib>
#include <thread>

namespace weft::mpi {

std::string TrafficCounter::Describe(std::string_view kind) const {
  return absl::StrCat(count_.load(), " ", kind, " of ", bytes_.load(), " bytes");
}

int BtlModule::Progress() { return static_cast<int>(TryProgress().value_or(0)); }

int BtlModule::Flush(Endpoint* endpoint) {
  const absl::Status status = transport_->Flush(endpoint != nullptr ? &AsPeer(endpoint) : nullptr);
  if (!status.ok()) AbortJob(status);
  // Wait two rounds: another thread's current round may have collected its callbacks before ours.
  const uint64_t target_round = progress_rounds_.load(std::memory_order_acquire) + 2;
  while (!TryProgress() && progress_rounds_.load(std::memory_order_acquire) < target_round) {
    std::this_thread::yield();
  }
  return OPAL_SUCCESS;
}

int BtlModule::SetErrorHandler(mca_btl_base_module_error_cb_fn_t handler) {
  error_handler_ = handler;
  return OPAL_SUCCESS;
}

void BtlModule::AbortJob(const absl::Status& cause) const {
  log_.WarnToStderr(
      absl::StrCat("rank ", OPAL_PROC_MY_NAME.vpid, " ends the job: ", cause.message()));
  // ob1 uses this as a format string, so the cause cannot go there.
  char summary[] = "Weft cannot go on; its own message says why";
  if (error_handler_ != nullptr) {
    error_handler_(&module_, MCA_BTL_ERROR_FLAGS_FATAL, nullptr, summary);
  }
  std::abort();
}

void BtlModule::Close() {
  closed_ = true;
  transport_->Close();
}

std::optional<size_t> BtlModule::TryProgress() {
  const std::unique_lock lock(progress_mutex_, std::try_to_lock);
  if (!lock) return std::nullopt;
  sends_since_poll_.store(0, std::memory_order_relaxed);
  ++progress_depth_;
  const size_t count = transport_->Progress();
  // Send the replies that callbacks have batched: no request would make the caller poll for them.
  if (sends_since_poll_.load(std::memory_order_relaxed) > kMaxUnbatchedSends)
    transport_->SendPending();
  if (--progress_depth_ == 0) {
    progress_rounds_.store(progress_rounds_.load(std::memory_order_relaxed) + 1,
                           std::memory_order_release);
  }
  return count;
}

}  // namespace weft::mpi
