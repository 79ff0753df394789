#include "protocols/flusher.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"

namespace weft {
namespace {

constexpr size_t kReadSize = 4;
// A read is overdue after this long, which is thousands of times its normal latency.
constexpr Duration kPatience = std::chrono::milliseconds(500);
// A longer gap between two calls of Progress means that the process was stopped.
constexpr Duration kLongestGap = kPatience / 2;
// Bounds `written_rails_`. NCCL's own buffers have far fewer addresses, but a user's may have any
// number.
constexpr size_t kMostNotes = 16384;

}  // namespace

// `visit` may release the read that it is given.
template <typename Visitor>
void Flusher::ForEachRead(Visitor visit) {
  for (auto i = std::ssize(reads_); i-- != 0;) visit(*reads_.begin()[i]);
}

absl::Status Flusher::Prepare(const fabric::Cuda& cuda) {
  const PoolOptions options = {.initial = 64, .step = 64};
  WEFT_ASSIGN_OR_RETURN(Pages sink, Pages::Map(kReadSize));
  WEFT_ASSIGN_OR_RETURN(auto flushes, Freelist<Flush>::Create(options));
  WEFT_ASSIGN_OR_RETURN(auto reads, Freelist<Read>::Create(options));
  means_ = absl::WrapUnique(new Means{cuda, std::move(sink), Pool<Flush>(std::move(flushes)),
                                      Pool<Read>(std::move(reads))});
  for (size_t rail = 0; rail < rails_.size(); ++rail) {
    WEFT_ASSIGN_OR_RETURN(means_->readers[rail].sink,
                          rails_[rail]->data().registrar().Register(means_->sink.bytes(), FI_READ));
  }
  return absl::OkStatus();
}

void Flusher::NoteWritten(const std::byte* buffer, link::RailSet rails) {
  if (means_ == nullptr || rails_.size() == 1) return;
  if (written_over_.size() == kMostNotes) written_over_.clear();
  written_over_[buffer] = rails;
}

absl::StatusOr<Flush*> Flusher::Start(Comm* receiver, std::span<const Message> buffers,
                                      Duration limit) {
  auto handle = means_->flushes.Allocate(receiver, limit);
  if (!handle) return means_->flushes.failure();
  Flush& flush = flushes_.Add(std::move(handle));
  const Instant now = Clock::now();
  // One read flushes all that its rail has written to that GPU.
  link::RailSet read_already = 0;
  std::optional<int> gpu;
  for (const Message& buffer : buffers) {
    if (std::exchange(gpu, buffer.registration->gpu) != buffer.registration->gpu) read_already = 0;
    const link::RailSet rails = RailsOf(buffer);
    AddReads(flush, buffer, rails & static_cast<link::RailSet>(~read_already), now);
    read_already |= rails;
  }
  return &flush;
}

void Flusher::FallBackOnCuda(Flush& flush) {
  flush.overdue = false;
  std::optional<int> flushed_gpu;
  ForEachRead([&](Read& read) {
    if (read.flush != &flush || !read.overdue) return;
    const int gpu = read.buffer.registration->gpu.value_or(0);
    if (flushed_gpu != gpu) {
      if (!means_->cuda.CanFlush(gpu) || !means_->cuda.FlushWritesTo(gpu).ok()) return;
      flushed_gpu = gpu;
    }
    if (!std::exchange(means_->readers[read.rail].reported, true)) {
      log_.AlertOnce(absl::StrCat(ProblemOf(read), "; CUDA flushes instead"));
    }
    End(read);
  });
}

void Flusher::Forget(const Comm& comm) {
  ForEachRead([&](Read& read) {
    if (read.flush != nullptr && read.flush->comm == &comm) End(read);
  });
  for (auto i = std::ssize(flushes_); i-- != 0;) {
    if (Flush& flush = *flushes_.begin()[i]; flush.comm == &comm) Release(flush);
  }
}

bool Flusher::awaited() const {
  return std::ranges::any_of(reads_, [](const auto& read) { return read->flush != nullptr; });
}

void Flusher::Service(Instant now) {
  const Instant before = std::exchange(serviced_at_, now);
  ForEachRead([&](Read& read) {
    if (read.flush == nullptr) return;
    if (const Duration gap = now - std::max(before, read.started); gap > kLongestGap) {
      read.started += gap - kLongestGap;
    }
    const Duration waited = now - read.started;
    const Duration limit = read.flush->limit;
    // Fail only after the caller has had its chance at FallBackOnCuda.
    if (read.overdue && !read.flush->overdue && limit != Duration::zero() && waited >= limit) {
      return GiveUp(read);
    }
    // A stopped comm is reclaiming its buffers, so no caller will test this flush.
    const Comm* comm = read.flush->comm;
    if (comm != nullptr && comm->stopped() && waited >= 2 * kPatience) {
      read.flush->failure.Update(absl::CancelledError(ProblemOf(read)));
      return End(read);
    }
    if (!read.overdue && waited >= kPatience) MarkOverdue(read);
    if (!read.posted) Post(read, now);
  });
}

void Flusher::OnFenced(uint8_t rail) {
  if (means_ == nullptr) return;
  ForEachRead([&](Read& read) {
    if (read.rail != rail || !read.posted) return;
    TakeBack(read);
    if (read.flush == nullptr) End(read);
  });
  means_->readers[rail].to_itself.reset();
}

void Flusher::Abandon(const absl::Status& reason) {
  ForEachRead([&](Read& read) {
    if (read.posted) TakeBack(read);
    if (read.flush != nullptr) read.flush->failure.Update(reason);
    End(read);
  });
}

void Flusher::OnCompletion(fabric::Operation& operation, size_t,
                           const fabric::OperationError* error) {
  auto& read = static_cast<Read&>(operation);
  Flusher& flusher = read.flusher;
  Reader& reader = flusher.means_->readers[read.rail];
  flusher.TakeBack(read);
  if (error == nullptr) {
    reader.pacer.Accepted();
    reader.last_error = absl::OkStatus();
    reader.stalled = false;
  } else {
    reader.pacer.Refused(Clock::now());
    reader.last_error = error->status;
  }
  if (error == nullptr || read.flush == nullptr) flusher.End(read);
}

link::RailSet Flusher::RailsOf(const Message& buffer) const {
  const auto all = static_cast<link::RailSet>((1U << buffer.registration->claims.size()) - 1);
  const auto note = written_over_.find(buffer.bytes.data());
  const link::RailSet noted = note == written_over_.end() ? 0 : note->second & all;
  return noted != 0 ? noted : all;
}

void Flusher::AddReads(Flush& flush, const Message& buffer, link::RailSet rails, Instant now) {
  for (uint8_t rail = 0; size_t{rail} < rails_.size(); ++rail) {
    if ((rails & link::OnlyRail(rail)) == 0) continue;
    auto handle = means_->reads.Allocate(*this, flush, buffer, rail, now);
    if (!handle) return flush.failure.Update(means_->reads.failure());
    ++flush.unfinished_reads;
    ++buffer.registration->pins;
    Read& read = reads_.Add(std::move(handle));
    if (means_->readers[rail].stalled) MarkOverdue(read);
    Post(read, now);
  }
}

void Flusher::Post(Read& read, Instant now) {
  Reader& reader = means_->readers[read.rail];
  fabric::Endpoint& endpoint = rails_[read.rail]->data();
  if (!endpoint.open() || reader.posted >= most_posted_ || !reader.pacer.Allows(now)) return;
  if (!reader.to_itself) {
    auto route = endpoint.addresses().Resolve(endpoint.addresses().own());
    if (!route.ok()) {
      reader.last_error = route.status();
      return reader.pacer.Refused(now);
    }
    reader.to_itself.emplace(*std::move(route));
  }
  const std::span<std::byte> bytes = read.buffer.bytes;
  const fabric::MemoryRegion& region = read.buffer.registration->claims[read.rail].region();
  const fabric::PostResult result = endpoint.Read(
      {means_->sink.bytes().first(std::min(kReadSize, bytes.size())), reader.sink->descriptor()},
      reader.to_itself->index(), {region.RemoteAddressOf(bytes.data()), region.key()}, read);
  if (result.posted()) {
    read.posted = true;
    ++reader.posted;
    return;
  }
  // No backoff for -FI_EAGAIN: a loopback read has no dead peer, and delays would use up its
  // timeout.
  if (result.busy()) return;
  reader.pacer.Refused(now);
  reader.last_error = endpoint.Error("fi_read", result);
}

void Flusher::TakeBack(Read& read) {
  read.posted = false;
  --means_->readers[read.rail].posted;
}

void Flusher::MarkOverdue(Read& read) {
  read.overdue = read.flush->overdue = means_->readers[read.rail].stalled = true;
}

std::string Flusher::ProblemOf(const Read& read) const {
  const absl::Status& error = means_->readers[read.rail].last_error;
  return absl::StrCat("a flush cannot read GPU memory over ", rails_[read.rail]->nic().name, ": ",
                      error.ok() ? "the read does not end" : error.message());
}

void Flusher::GiveUp(Read& read) {
  read.flush->failure.Update(MarkAlarming(absl::UnknownError(
      absl::StrCat(ProblemOf(read), "; it has tried for ", FormatDuration(read.flush->limit),
                   ", and CUDA cannot flush this GPU"))));
  End(read);
}

void Flusher::End(Read& read) {
  if (Flush* flush = std::exchange(read.flush, nullptr)) {
    --flush->unfinished_reads;
    --read.buffer.registration->pins;
  }
  if (!read.posted) means_->reads.Release(reads_.Remove(read));
}

}  // namespace weft
