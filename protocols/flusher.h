#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "core/pages.h"
#include "core/pool.h"
#include "core/roster.h"
#include "fabric/cuda.h"
#include "fabric/rail.h"
#include "protocols/comm.h"

namespace weft {

// One flush, from its post until the test that finds it done.
struct Flush {
  Flush(Comm* receiver, Duration longest_wait) : comm(receiver), limit(longest_wait) {}

  // Null under a protocol without comms.
  Comm* const comm;
  const Duration limit;
  uint32_t unfinished_reads = 0;
  uint32_t place = 0;
  // One of its reads has been found overdue since the last FallBackOnCuda.
  bool overdue = false;
  absl::Status failure;
};

// Implements NCCL's iflush, which makes GPUDirect RDMA writes visible to the GPU. A read does not
// overtake writes on the PCI bus, so each rail that wrote a buffer reads a few bytes of it back, by
// a loopback fi_read.
//
// A rail may fail between the write and the read, and a read by another NIC proves nothing about
// its writes. CUDA's own flush then replaces the read. On a GPU without that, the flush waits for
// the rail, and fails at its timeout. Not thread-safe. The rails must be closed before it is
// destroyed.
class Flusher : Pinned {
 public:
  Flusher(const fabric::Rails& rails, const Settings& settings, Log& log)
      : rails_(rails), most_posted_(settings.cq_size / 32), log_(log) {}

  // Call it before the first Start. Registers memory.
  absl::Status Prepare(const fabric::Cuda& cuda);

  // Limits the buffer's flush to `rails`. Without this, every rail reads.
  void NoteWritten(const std::byte* buffer, link::RailSet rails);
  // The buffers must be in GPU memory, and not empty. A `timeout` of 0 means none.
  absl::StatusOr<Flush*> Start(Comm* receiver, std::span<const Message> buffers, Duration limit);
  // Finishes the overdue reads of `flush` on GPUs that CUDA can flush. Calls CUDA, so it must not
  // run on the progress thread.
  void FallBackOnCuda(Flush& flush);
  // `flush` must have no unfinished reads.
  void Release(Flush& flush) { means_->flushes.Release(flushes_.Remove(flush)); }
  // Also finishes their reads.
  void Forget(const Comm& comm);

  bool busy() const { return reads_.size() != 0; }
  bool awaited() const;
  // Retries unposted reads, and applies the timeouts. Never call it from a completion handler.
  void Service(Instant now);
  void OnFenced(uint8_t rail);
  // Call it after the rails have been closed.
  void Abandon(const absl::Status& reason);

 private:
  struct Read : fabric::Operation {
    Read(Flusher& owner, Flush& of, const Message& what, uint8_t over, Instant now)
        : Operation(&OnCompletion),
          flusher(owner),
          flush(&of),
          buffer(what),
          rail(over),
          started(now) {}

    Flusher& flusher;
    // Null once no flush waits for this read, which is then kept only while it is posted.
    Flush* flush;
    const Message buffer;
    const uint8_t rail;
    // Moved forward by any time in which this process was stopped.
    Instant started;
    bool posted = false;
    bool overdue = false;
    uint32_t place = 0;
  };
  struct Reader {
    std::unique_ptr<fabric::MemoryRegion> sink;
    std::optional<fabric::AddressBook::Route> to_itself;
    size_t posted = 0;
    link::RetryPacer pacer;
    absl::Status last_error;
    // A read has been overdue, and none has succeeded since. New reads are overdue from the start.
    bool stalled = false;
    bool reported = false;
  };
  // Allocated only for a worker that may use GPU memory.
  struct Means {
    const fabric::Cuda& cuda;
    Pages sink;
    Pool<Flush> flushes;
    Pool<Read> reads;
    std::array<Reader, link::kMostRails> readers;
  };

  static void OnCompletion(fabric::Operation& operation, size_t,
                           const fabric::OperationError* error);

  link::RailSet RailsOf(const Message& buffer) const;
  void AddReads(Flush& flush, const Message& buffer, link::RailSet rails, Instant now);
  void Post(Read& read, Instant now);
  void TakeBack(Read& read);
  void MarkOverdue(Read& read);
  std::string ProblemOf(const Read& read) const;
  void GiveUp(Read& read);
  // Also releases the read, unless it is still posted.
  void End(Read& read);
  template <typename Visitor>
  void ForEachRead(Visitor visit);

  const fabric::Rails& rails_;
  const size_t most_posted_;
  Log& log_;
  Instant serviced_at_;
  std::unique_ptr<Means> means_;
  Roster<Flush> flushes_;
  Roster<Read> reads_;
  absl::flat_hash_map<const std::byte*, link::RailSet> written_over_;
};

}  // namespace weft
