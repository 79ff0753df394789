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

  // Null under a protocol that has none.
  Comm* const comm;
  const Duration limit;
  uint32_t unfinished_reads = 0;
  uint32_t place = 0;
  // One of its reads has been found overdue since the last FallBackOnCuda.
  bool overdue = false;
  absl::Status failure;
};

// Makes what NICs have written visible to the GPU. A read does not overtake writes on the PCI bus,
// so each rail that wrote a buffer reads a few bytes of it, by way of its own address.
//
// A rail may fail between the write and the read, and another NIC's read proves nothing of its
// writes. CUDA's own flush then takes the read's place. On a GPU without one, the flush waits for
// the rail, and fails at its limit. Not thread-safe. The rails must be shut before it goes.
class Flusher : Pinned {
 public:
  Flusher(const fabric::Rails& rails, const Settings& settings, Log& log)
      : rails_(rails), most_posted_(settings.cq_size / 32), log_(log) {}

  // Before the first Start. It registers memory.
  absl::Status Prepare(const fabric::Cuda& cuda);

  // Without such a note, every rail reads.
  void NoteWritten(const std::byte* buffer, link::RailSet rails);
  // The buffers are in GPU memory, and not empty. A `limit` of 0 is none.
  absl::StatusOr<Flush*> Start(Comm* receiver, std::span<const Message> buffers, Duration limit);
  // For one that is overdue. Ends those of its reads whose GPU CUDA can flush. Never on the keeper.
  void FallBackOnCuda(Flush& flush);
  // For one that has no unfinished reads.
  void Release(Flush& flush) { means_->flushes.Release(flushes_.Remove(flush)); }
  // Ends and releases the comm's flushes.
  void Forget(const Comm& comm);

  bool busy() const { return reads_.size() != 0; }
  // Whether a flush waits for a read.
  bool awaited() const;
  // Posts again, and gives up. Never from a handler.
  void Service(Instant now);
  void OnFenced(uint8_t rail);
  // The rails have been shut.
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
    // Null once nothing waits for it. It then stays only while the provider has it.
    Flush* flush;
    const Message buffer;
    const uint8_t rail;
    // Later by any time in which this process did not run.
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
    // A read has been overdue, and none has succeeded since. Later ones are not waited for.
    bool stalled = false;
    bool reported = false;
  };
  // What only a station with GPU memory needs.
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
  // Also releases it, unless the provider has it.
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
