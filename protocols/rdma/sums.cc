#include "protocols/rdma/sums.h"

#include "core/crc32c.h"

namespace weft::rdma {
namespace {

// Far more stripes than the largest message has.
constexpr size_t kMostPieces = 16384;

absl::Status Misfit() {
  return MarkAlarming(absl::UnavailableError("the peer's checksums do not fit its message"));
}

}  // namespace

absl::Status ChecksumMismatch(size_t size, const fabric::Rail& rail) {
  return MarkAlarming(absl::DataLossError(absl::StrCat(
      "checksum mismatch in a message of ", size, " bytes that came over rail ", rail.nic().name,
      "; suspect that NIC, the path to it, or either host's memory")));
}

bool Sums::Note(const Landing& landing, const PieceSum& piece, const fabric::Rails& rails) {
  std::vector<PieceSum>& pieces = pieces_[&landing];
  if (piece.rail >= rails.size() || pieces.size() == kMostPieces) return false;
  pieces.push_back(piece);
  return true;
}

absl::Status Sums::Verify(const Landing& landing, const fabric::Rails& rails) {
  size_t covered = 0;
  for (const PieceSum& piece : pieces_[&landing]) {
    if (size_t{piece.offset} + piece.size > landing.size) return Misfit();
    if (Crc32c(landing.bytes.subspan(piece.offset, piece.size)) != piece.sum) {
      return ChecksumMismatch(landing.size, *rails[piece.rail]);
    }
    covered += piece.size;
  }
  return covered == landing.size ? absl::OkStatus() : Misfit();
}

}  // namespace weft::rdma
