// The Worker methods that register memory and flush GPU memory.

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "protocols/station.h"

namespace weft {
namespace {

// Short, because the blocked thread cannot notice an abort.
constexpr Duration kLongestBlockingFlush = std::chrono::seconds(4);

}  // namespace

Registry& Station::RegistryFor(Comm::Direction direction) const {
  return *(direction == Comm::Direction::kSend ? registries_.front() : registries_.back());
}

absl::StatusOr<Registration*> Station::Register(Comm& comm, std::span<std::byte> bytes) {
  return Adopt(RegistryFor(comm.direction()).Register(bytes));
}

absl::StatusOr<Registration*> Station::RegisterOnGpu(Comm& comm, std::span<std::byte> bytes,
                                                     std::optional<fabric::OnGpu::DmaBuf> dma_buf) {
  if (cuda_ != nullptr && bytes.empty()) return Register(comm, bytes);
  WEFT_ASSIGN_OR_RETURN(const int gpu, GpuOf(bytes.data()));
  return Adopt(RegistryFor(comm.direction()).Register(bytes, fabric::OnGpu{gpu, dma_buf}));
}

absl::StatusOr<int> Station::GpuOf(const std::byte* memory) const {
  if (cuda_ == nullptr) {
    return absl::InvalidArgumentError("only host memory can be registered, as GPUDirect is off");
  }
  absl::StatusOr<int> gpu = cuda_->GpuOf(memory);
  if (gpu.ok()) return gpu;
  return absl::InvalidArgumentError(
      absl::StrCat("the range is not GPU memory: ", gpu.status().message()));
}

absl::StatusOr<Registration*> Station::Adopt(absl::StatusOr<std::unique_ptr<Registration>> made) {
  WEFT_ASSIGN_OR_RETURN(auto registration, std::move(made));
  patience_->Restore();
  Guard guard(lock_);
  registration->descriptor = registration->DescriptorOn(0);
  return registrations_.insert(std::move(registration)).first->get();
}

bool Station::UsesGpuMemory() const {
  return protocol_->ExposesGpuMemory() || std::ranges::any_of(registrations_, [](const auto& each) {
           return each->gpu && each->pins != 0;
         });
}

Blame Station::PostFlush(Comm& comm, std::span<const Message> group, void*& ticket) noexcept try {
  ticket = nullptr;
  absl::InlinedVector<Message, kLargestGroup> on_gpu;
  Registry& registry = RegistryFor(comm.direction());
  absl::Status status;
  for (const Message& buffer : group) {
    if (buffer.bytes.empty() || buffer.registration == nullptr) continue;
    // Validate host buffers too: a wrong host handle must not make a GPU buffer skip its flush.
    if (!Fits(buffer, registry)) status.Update(Misfit(buffer, registry));
    if (buffer.on_gpu()) on_gpu.push_back(buffer);
  }
  if (status.ok() && (on_gpu.empty() || settings_.gdr_flush_disable)) return Blame::kNone;
  if (status.ok() && settings_.cuda_flush_enable) {
    status = cuda_->FlushWrites();
    if (status.ok()) return Blame::kNone;
  }
  Guard guard(lock_);
  status.Update(failure_);
  if (!status.ok()) return comm.Report(status);
  NoteUse();
  const absl::StatusOr<Flush*> flush = flusher_.Start(&comm, on_gpu, settings_.peer_timeout);
  if (!flush.ok()) return comm.Report(flush.status());
  ticket = Ticket::For(**flush).raw();
  return Blame::kNone;
} catch (const std::exception& error) {
  return Survive(error);
}

absl::Status Station::FlushNow(const Message& buffer) {
  const std::optional<int> gpu = buffer.registration->gpu;
  if (settings_.gdr_flush_disable || !gpu) return absl::OkStatus();
  if (settings_.cuda_flush_enable) return cuda_->FlushWritesTo(*gpu);
  Guard guard(lock_);
  WEFT_RETURN_IF_ERROR(failure_);
  NoteUse();
  WEFT_ASSIGN_OR_RETURN(Flush* const flush,
                        flusher_.Start(nullptr, {&buffer, 1}, kLongestBlockingFlush));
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
