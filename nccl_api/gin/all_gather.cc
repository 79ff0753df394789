#include "nccl_api/gin/all_gather.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"

namespace weft::gin {
namespace {

constexpr onesided::Tag kTag = 0;
// Only a send detects that a peer has closed, so ranks that have not contributed are pinged.
constexpr Duration kPingInterval = std::chrono::milliseconds(250);
constexpr size_t kMaxReasonLength = 1024;
constexpr size_t kMaxRanksListed = 8;

const char* Describe(CollectiveOp op) {
  if (op == CollectiveOp::kConnect) return "connect";
  return op == CollectiveOp::kContext ? "create a context" : "register memory";
}

}  // namespace

AllGather::AllGather(onesided::Transport& transport, std::span<onesided::Peer* const> peers,
                     uint32_t rank, uint64_t handles_hash, Duration stall_warning, Log& log)
    : transport_(transport),
      rank_(rank),
      handles_hash_(handles_hash),
      stall_warning_(stall_warning),
      log_(log) {
  static_assert(sizeof(Header) == 24 && Packed<Header>);
  for (onesided::Peer* peer : peers) ranks_.push_back({.peer = peer});
  const auto receive = [](void* self, onesided::Peer*, onesided::Tag, std::span<std::byte> bytes) {
    static_cast<AllGather*>(self)->OnMessage(bytes);
  };
  fatal_error_ = transport_.SetHandler(kTag, {receive, this});
}

void AllGather::Begin(CollectiveOp op, const absl::StatusOr<std::string>& contribution) {
  local_error_ = contribution.status();
  local_ = contribution.ok()
               ? Entry{Kind::kContribution, op, *contribution}
               : Entry{Kind::kFailure, op,
                       std::string(local_error_.message().substr(0, kMaxReasonLength))};
  for (RankSlot& slot : ranks_) slot.sent = false;
  const Instant now = Clock::now();
  next_ping_ = now + kPingInterval;
  stall_deadline_.reset();
  if (stall_warning_ != Duration::zero()) stall_deadline_ = now + stall_warning_;
}

std::optional<absl::StatusOr<AllGather::Contributions>> AllGather::Step(Instant now) {
  if (!fatal_error_.ok()) return Abort(fatal_error_);
  const bool ping_due = now >= next_ping_;
  if (ping_due) next_ping_ = now + kPingInterval;
  bool complete = true;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    RankSlot& slot = ranks_[rank];
    const bool received = slot.entries[round_ % 2].present();
    // The error predates the latest poll, which would have delivered the rank's last message.
    if (!received && !slot.error.ok()) {
      return Abort(MarkForStderr(absl::UnavailableError(absl::StrCat(
          "rank ", rank, " did not come to ", Describe(local_.op), ": ", slot.error.message()))));
    }
    if (!slot.sent) {
      slot.sent = Send(slot, local_.kind, local_.bytes);
    } else if (ping_due && !received) {
      Send(slot, Kind::kPing, {});
    }
    complete &= slot.sent && received;
  }
  if (complete) return FinishRound();
  if (stall_deadline_ && now >= *stall_deadline_) WarnOfStall();
  return std::nullopt;
}

void AllGather::OnMessage(std::span<const std::byte> message) {
  const std::optional<Header> header = ReadPod<Header>(message);
  if (!header || header->handles_hash != handles_hash_ || header->rank >= ranks_.size()) {
    fatal_error_.Update(
        absl::FailedPreconditionError("the ranks were not all given the same handles"));
    return;
  }
  if (header->kind == Kind::kNone || header->kind > Kind::kAbort ||
      header->op > CollectiveOp::kRegister) {
    fatal_error_.Update(absl::FailedPreconditionError(
        absl::StrCat("rank ", header->rank, " has sent a malformed message")));
    return;
  }
  if (header->kind == Kind::kPing) return;
  RankSlot& slot = ranks_[header->rank];
  const std::string_view bytes(reinterpret_cast<const char*>(message.data()), message.size());
  if (header->kind == Kind::kAbort) {
    slot.error.Update(absl::UnavailableError(absl::StrCat("it gave up: ", Printable(bytes))));
    return;
  }
  Entry& entry = slot.entries[header->round % 2];
  if (entry.present() || header->round - round_ > 1) {
    fatal_error_.Update(absl::FailedPreconditionError(
        absl::StrCat("rank ", header->rank, " is out of step; do two processes have that rank?")));
    return;
  }
  entry = Entry{header->kind, header->op, std::string(bytes)};
}

bool AllGather::Send(RankSlot& slot, Kind kind, std::string_view bytes) {
  const Header header{handles_hash_, round_, rank_, kind, local_.op, 0};
  const absl::StatusOr<onesided::Outcome> outcome = transport_.SendImmediate(
      *slot.peer, kTag, BytesOf(header), std::as_bytes(std::span(bytes)), {.priority = true});
  slot.error.Update(outcome.status());
  return !outcome.ok() || *outcome == onesided::Outcome::kDone;
}

absl::StatusOr<AllGather::Contributions> AllGather::FinishRound() {
  absl::Status failure = local_error_;
  Contributions contributions;
  for (RankSlot& slot : ranks_) {
    Entry entry = std::exchange(slot.entries[round_ % 2], {});
    if (entry.op != local_.op) {
      failure.Update(absl::FailedPreconditionError(
          absl::StrCat("rank ", contributions.size(), " came to ", Describe(entry.op),
                       ", and rank ", rank_, " to ", Describe(local_.op))));
    } else if (entry.kind != Kind::kContribution) {
      failure.Update(
          absl::UnavailableError(absl::StrCat("rank ", contributions.size(), " could not ",
                                              Describe(local_.op), ": ", Printable(entry.bytes))));
    }
    contributions.push_back(std::move(entry.bytes));
  }
  ++round_;
  WEFT_RETURN_IF_ERROR(failure);
  return contributions;
}

// Tells the other ranks, which may still reach the rank that we cannot, and would then wait for us.
absl::Status AllGather::Abort(const absl::Status& reason) {
  fatal_error_ = reason;
  for (RankSlot& slot : ranks_) {
    Send(slot, Kind::kAbort, fatal_error_.message().substr(0, kMaxReasonLength));
  }
  return fatal_error_;
}

void AllGather::WarnOfStall() {
  stall_deadline_.reset();
  std::vector<size_t> late;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (!ranks_[rank].entries[round_ % 2].present()) late.push_back(rank);
  }
  const size_t count = late.size();
  late.resize(std::min(count, kMaxRanksListed));
  log_.WarnToStderr(absl::StrCat(
      "for ", FormatDuration(stall_warning_), " (WEFT_STALL_WARNING) rank ", rank_,
      " has waited for ", count, " of ", ranks_.size(), " ranks to ", Describe(local_.op), ": ",
      absl::StrJoin(late, ", "), count > late.size() ? " and more" : ""));
}

}  // namespace weft::gin
