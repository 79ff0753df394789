#include "mpi_api/carrier.h"

#include <cstdlib>
#include <thread>

namespace weft::mpi {

std::string Tally::Describe(std::string_view kind) const {
  return absl::StrCat(count_.load(), " ", kind, " of ", bytes_.load(), " bytes");
}

int Carrier::Progress() { return static_cast<int>(TryProgress().value_or(0)); }

int Carrier::Flush(Endpoint* endpoint) {
  const absl::Status status = transport_->Flush(endpoint != nullptr ? &AsPeer(endpoint) : nullptr);
  if (!status.ok()) EndJob(status);
  // Wait two rounds: another thread's current round may have collected its callbacks before ours.
  const uint64_t enough = rounds_.load(std::memory_order_acquire) + 2;
  while (!TryProgress() && rounds_.load(std::memory_order_acquire) < enough) {
    std::this_thread::yield();
  }
  return OPAL_SUCCESS;
}

int Carrier::SetErrorHandler(mca_btl_base_module_error_cb_fn_t handler) {
  error_handler_ = handler;
  return OPAL_SUCCESS;
}

void Carrier::EndJob(const absl::Status& cause) const {
  log_.Alert(absl::StrCat("rank ", OPAL_PROC_MY_NAME.vpid, " ends the job: ", cause.message()));
  // ob1 uses this as a format string, so the cause cannot go there.
  char summary[] = "Weft cannot go on; its own message says why";
  if (error_handler_ != nullptr) {
    error_handler_(&module_, MCA_BTL_ERROR_FLAGS_FATAL, nullptr, summary);
  }
  std::abort();
}

void Carrier::Close() {
  closed_ = true;
  transport_->Close();
}

std::optional<size_t> Carrier::TryProgress() {
  const std::unique_lock lock(delivering_, std::try_to_lock);
  if (!lock) return std::nullopt;
  burst_.store(0, std::memory_order_relaxed);
  ++depth_;
  const size_t count = transport_->Progress();
  // Send the replies that callbacks have batched: no request would make the caller poll for them.
  if (burst_.load(std::memory_order_relaxed) > kPromptSends) transport_->Push();
  if (--depth_ == 0) {
    rounds_.store(rounds_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }
  return count;
}

}  // namespace weft::mpi
