#include "protocols/rdma/stripe_checksums.h"

#include "core/crc32c.h"

namespace weft::rdma {
namespace {

// Far more stripes than the largest message has.
constexpr size_t kMaxStripes = 16384;

absl::Status ChecksumCoverageError() {
  return MarkForStderr(absl::UnavailableError("the peer's checksums do not fit its message"));
}

}  // namespace

absl::Status ChecksumMismatch(size_t size, const fabric::Rail& rail) {
  return MarkForStderr(absl::DataLossError(absl::StrCat(
      "checksum mismatch in a message of ", size, " bytes that came over rail ", rail.nic().name,
      "; suspect that NIC, the path to it, or either host's memory")));
}

bool StripeChecksums::Add(const PostedRecv& posted_recv, const StripeChecksum& stripe,
                          const control::LocalRails& rails) {
  std::vector<StripeChecksum>& stripes = by_recv_[&posted_recv];
  if (stripe.rail >= rails.size() || stripes.size() == kMaxStripes) return false;
  stripes.push_back(stripe);
  return true;
}

absl::Status StripeChecksums::Verify(const PostedRecv& posted_recv,
                                     const control::LocalRails& rails) {
  size_t covered = 0;
  for (const StripeChecksum& stripe : by_recv_[&posted_recv]) {
    if (size_t{stripe.offset} + stripe.size > posted_recv.received_size)
      return ChecksumCoverageError();
    if (Crc32c(posted_recv.bytes.subspan(stripe.offset, stripe.size)) != stripe.crc) {
      return ChecksumMismatch(posted_recv.received_size,
                              rails[static_cast<control::LocalRail>(stripe.rail)]);
    }
    covered += stripe.size;
  }
  return covered == posted_recv.received_size ? absl::OkStatus() : ChecksumCoverageError();
}

}  // namespace weft::rdma
