#pragma once

#include <memory>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "core/freelist.h"
#include "protocols/sendrecv/account.h"
#include "protocols/sendrecv/bin.h"
#include "protocols/sendrecv/terms.h"
#include "protocols/sendrecv/transfer.h"

namespace weft::sendrecv {

// State shared by all comms of one worker.
class Workspace : Pinned {
 public:
  Workspace(const Facilities& lent, const Terms& own_terms, Freelist<Transfer> transfer_pool,
            std::shared_ptr<Bin> first_bin)
      : facilities(lent),
        endpoint(lent.rails.front()->data()),
        // Report early enough that the sender still has credits while the report is in flight.
        receives_per_report(static_cast<int32_t>(std::max(own_terms.credits * 3 / 4, 1U))),
        smallest_plain_receive(endpoint.nic().profile.truncation_is_harmful
                                   ? std::max(own_terms.largest_on_credit, 1U)
                                   : 1),
        most_posted_receives(endpoint.nic().profile.most_posted_receives),
        overflow(std::move(first_bin)),
        transfer_pool_(std::move(transfer_pool)),
        transfers_(transfer_pool_) {}

  Freelist<Transfer>::Cache& transfers() { return transfers_; }
  absl::Status allocation_failure() const { return transfer_pool_.growth_failure(); }

  absl::StatusOr<std::shared_ptr<Bin>> BinFor(size_t size) {
    std::shared_ptr<Bin> bin = size <= overflow->size() ? overflow : largest_bin_.lock();
    if (bin == nullptr || bin->size() < size) {
      WEFT_ASSIGN_OR_RETURN(bin, Bin::Create(endpoint.registrar(), size));
      largest_bin_ = bin;
    }
    return bin;
  }

  void ScheduleReport(const std::shared_ptr<Account>& account) {
    if (!std::exchange(account->report_due, true)) to_report.Add(account);
  }

  const Facilities& facilities;
  fabric::Endpoint& endpoint;
  const int32_t receives_per_report;
  // A smaller receive is extended by `overflow`, which fits any message sent on a credit.
  const uint32_t smallest_plain_receive;
  const uint64_t most_posted_receives;
  const std::shared_ptr<Bin> overflow;

  // Requests that are queued or posted to the provider.
  size_t unfinished_requests = 0;
  size_t queued_requests = 0;
  // The tag prefixes that receivers are using.
  absl::flat_hash_set<uint64_t> tag_prefixes;
  Agenda<Comm*> to_attend{facilities.put_off};
  Agenda<std::shared_ptr<Account>> to_report{facilities.put_off};

 private:
  std::weak_ptr<Bin> largest_bin_;
  Freelist<Transfer> transfer_pool_;
  Freelist<Transfer>::Cache transfers_;
};

}  // namespace weft::sendrecv
