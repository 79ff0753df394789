#pragma once

#include <array>
#include <memory>
#include <vector>

#include "core/freelist.h"
#include "protocols/comm.h"
#include "protocols/sendrecv/account.h"

namespace weft::sendrecv {

class Stream;

// A request, and the provider operation that carries it.
struct Transfer : fabric::Operation, Request {
  enum class Custody : uint8_t {
    // Waiting for credit, for its turn or for a busy provider.
    kQueued,
    kProvider,
    kProviderAskedToCancel,
    // The buffer is the caller's again.
    kReturned,
  };

  Transfer(Handler on_completion, Comm& owner, uint32_t number, std::span<std::byte> bytes,
           Registration& memory)
      : Operation(on_completion),
        Request{owner, static_cast<uint32_t>(bytes.size())},
        sequence(number),
        data(bytes.data()),
        registration(memory) {}

  bool with_provider() const {
    return custody == Custody::kProvider || custody == Custody::kProviderAskedToCancel;
  }
  fabric::Buffer buffer() const { return {{data, size}, registration.descriptor}; }

  Custody custody = Custody::kQueued;
  const uint32_t sequence;
  std::byte* const data;
  Registration& registration;
  absl::Status failure;
};

// What the comms of one endpoint share.
class Workspace : Pinned {
 public:
  using Scratch = std::array<std::byte, 64>;

  Workspace(const Facilities& lent, Freelist<Transfer> transfer_pool,
            Freelist<Scratch> scratch_pool, uint32_t credits, bool& service_flag)
      : facilities(lent),
        endpoint(lent.endpoint),
        inject_size(lent.endpoint.inject_size()),
        // Half, so that the sender still has credit while the report is on its way.
        receives_per_report(credits / 2),
        transfer_pool_(std::move(transfer_pool)),
        transfers_(transfer_pool_),
        scratch_pool_(std::move(scratch_pool)),
        scratch_(scratch_pool_.Allocate()),
        wants_service_(service_flag) {}

  Freelist<Transfer>::Cache& transfers() { return transfers_; }
  absl::Status allocation_failure() const { return transfer_pool_.growth_failure(); }
  // Where unwanted bytes go. Several receives may be writing to it.
  fabric::Buffer scratch() const { return {*scratch_, fabric::DescriptorOf(scratch_)}; }

  void Schedule(Stream& stream) {
    streams_to_attend.push_back(&stream);
    wants_service_ = true;
  }
  void ScheduleReport(const std::shared_ptr<Account>& account) {
    if (std::exchange(account->report_due, true)) return;
    accounts_to_report.push_back(account);
    wants_service_ = true;
  }

  const Facilities& facilities;
  fabric::Endpoint& endpoint;
  const size_t inject_size;
  const uint32_t receives_per_report;

  size_t unfinished_requests = 0;
  std::vector<Stream*> streams_to_attend;
  std::vector<std::shared_ptr<Account>> accounts_to_report;

 private:
  Freelist<Transfer> transfer_pool_;
  Freelist<Transfer>::Cache transfers_;
  Freelist<Scratch> scratch_pool_;
  Freelist<Scratch>::Handle scratch_;
  bool& wants_service_;
};

}  // namespace weft::sendrecv
