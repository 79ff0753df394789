// The Worker methods that register memory and flush GPU memory.

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "protocols/base/worker.h"

namespace weft {
namespace {

// Short, because the blocked thread cannot notice an abort.
constexpr Duration kBlockingFlushTimeout = std::chrono::seconds(4);

}  // namespace

MultiRailMrCache& Worker::MrCacheFor(Comm::Direction direction) const {
  return *(direction == Comm::Direction::kSend ? mr_caches_.front() : mr_caches_.back());
}

absl::StatusOr<MrHandle*> Worker::Register(Comm& comm, std::span<std::byte> bytes) {
  return AddMrHandle(MrCacheFor(comm.direction()).Register(bytes));
}

absl::StatusOr<MrHandle*> Worker::RegisterOnGpu(
    Comm& comm, std::span<std::byte> bytes, std::optional<fabric::GpuMemoryAttr::DmaBuf> dma_buf) {
  if (cuda_ != nullptr && bytes.empty()) return Register(comm, bytes);
  WEFT_ASSIGN_OR_RETURN(const int gpu, GpuOf(bytes.data()));
  return AddMrHandle(
      MrCacheFor(comm.direction()).Register(bytes, fabric::GpuMemoryAttr{gpu, dma_buf}));
}

absl::StatusOr<int> Worker::GpuOf(const std::byte* memory) const {
  if (cuda_ == nullptr) {
    return absl::InvalidArgumentError("only host memory can be registered, as GPUDirect is off");
  }
  absl::StatusOr<int> gpu = cuda_->GpuOf(memory);
  if (gpu.ok()) return gpu;
  return absl::InvalidArgumentError(
      absl::StrCat("the range is not GPU memory: ", gpu.status().message()));
}

absl::StatusOr<MrHandle*> Worker::AddMrHandle(absl::StatusOr<std::unique_ptr<MrHandle>> created) {
  WEFT_ASSIGN_OR_RETURN(auto mr_handle, std::move(created));
  close_budget_->Reset();
  LockGuard guard(lock_);
  mr_handle->descriptor = mr_handle->DescriptorOn(0);
  return mr_handles_.insert(std::move(mr_handle)).first->get();
}

bool Worker::UsesGpuMemory() const {
  return protocol_->ExposesGpuMemory() || std::ranges::any_of(mr_handles_, [](const auto& each) {
           return each->gpu && each->inflight != 0;
         });
}

ResultCode Worker::PostFlush(Comm& comm, std::span<const UserBuffer> group,
                             void*& request_handle) noexcept try {
  request_handle = nullptr;
  absl::InlinedVector<UserBuffer, kMaxGroupSize> on_gpu;
  MultiRailMrCache& cache = MrCacheFor(comm.direction());
  absl::Status status;
  for (const UserBuffer& buffer : group) {
    if (buffer.bytes.empty() || buffer.mr_handle == nullptr) continue;
    // Validate host buffers too: a wrong host handle must not make a GPU buffer skip its flush.
    if (!IsValidBuffer(buffer, cache)) status.Update(InvalidBufferError(buffer, cache));
    if (buffer.on_gpu()) on_gpu.push_back(buffer);
  }
  if (status.ok() && (on_gpu.empty() || settings_.gdr_flush_disable)) return ResultCode::kSuccess;
  if (status.ok() && settings_.cuda_flush_enable) {
    status = cuda_->FlushWrites();
    if (status.ok()) return ResultCode::kSuccess;
  }
  LockGuard guard(lock_);
  status.Update(failure_);
  if (!status.ok()) return comm.ReportFailure(status);
  MarkUsed();
  const absl::StatusOr<FlushRequest*> flush = flusher_.Start(&comm, on_gpu, settings_.peer_timeout);
  if (!flush.ok()) return comm.ReportFailure(flush.status());
  request_handle = RequestHandle::For(**flush).raw();
  return ResultCode::kSuccess;
} catch (const std::exception& error) {
  return ResultFromException(error);
}

absl::Status Worker::FlushNow(const UserBuffer& buffer) {
  const std::optional<int> gpu = buffer.mr_handle->gpu;
  if (settings_.gdr_flush_disable || !gpu) return absl::OkStatus();
  if (settings_.cuda_flush_enable) return cuda_->FlushWritesTo(*gpu);
  LockGuard guard(lock_);
  WEFT_RETURN_IF_ERROR(failure_);
  MarkUsed();
  WEFT_ASSIGN_OR_RETURN(FlushRequest* const flush,
                        flusher_.Start(nullptr, {&buffer, 1}, kBlockingFlushTimeout));
  // The flusher's timeout ends this loop.
  while (flush->unfinished_reads != 0) {
    PollOnce();
    if (flush->overdue) flusher_.FallBackOnCuda(*flush);
    lock_.Unlock();
    lock_.Lock();
  }
  absl::Status outcome = flush->failure;
  flusher_.Release(*flush);
  return outcome;
}

}  // namespace weft
