#include "protocols/team/exchange.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"

namespace weft::team {
namespace {

constexpr onesided::Tag kTag = 0;
// Only a send detects that a peer has closed, so ranks that have not contributed are pinged.
constexpr Duration kNudgeInterval = std::chrono::milliseconds(250);
constexpr size_t kLongestReason = 1024;
constexpr size_t kMostRanksNamed = 8;

const char* Describe(Topic topic) {
  if (topic == Topic::kConnect) return "connect";
  return topic == Topic::kContext ? "create a context" : "register memory";
}

}  // namespace

Exchange::Exchange(onesided::Transport& transport, std::span<onesided::Peer* const> peers,
                   uint32_t rank, uint64_t digest, Duration stall_warning, Log& log)
    : transport_(transport),
      rank_(rank),
      digest_(digest),
      stall_warning_(stall_warning),
      log_(log) {
  static_assert(sizeof(Header) == 24 && Packed<Header>);
  for (onesided::Peer* peer : peers) members_.push_back({.peer = peer});
  const auto receive = [](void* self, onesided::Peer*, onesided::Tag, std::span<std::byte> bytes) {
    static_cast<Exchange*>(self)->OnMessage(bytes);
  };
  broken_ = transport_.SetHandler(kTag, {receive, this});
}

void Exchange::Begin(Topic topic, const absl::StatusOr<std::string>& share) {
  own_failure_ = share.status();
  own_ = share.ok() ? Entry{Kind::kShare, topic, *share}
                    : Entry{Kind::kFailure, topic,
                            std::string(own_failure_.message().substr(0, kLongestReason))};
  for (Member& member : members_) member.told = false;
  const Instant now = Clock::now();
  next_nudge_ = now + kNudgeInterval;
  stall_at_.reset();
  if (stall_warning_ != Duration::zero()) stall_at_ = now + stall_warning_;
}

std::optional<absl::StatusOr<Exchange::Shares>> Exchange::Step(Instant now) {
  if (!broken_.ok()) return Resign(broken_);
  const bool nudging = now >= next_nudge_;
  if (nudging) next_nudge_ = now + kNudgeInterval;
  bool over = true;
  for (size_t rank = 0; rank < members_.size(); ++rank) {
    Member& member = members_[rank];
    const bool heard = member.entries[round_ % 2].present();
    // The error predates the latest poll, which would have delivered the rank's last message.
    if (!heard && !member.gone.ok()) {
      return Resign(MarkAlarming(absl::UnavailableError(absl::StrCat(
          "rank ", rank, " did not come to ", Describe(own_.topic), ": ", member.gone.message()))));
    }
    if (!member.told) {
      member.told = Send(member, own_.kind, own_.bytes);
    } else if (nudging && !heard) {
      Send(member, Kind::kNudge, {});
    }
    over &= member.told && heard;
  }
  if (over) return Conclude();
  if (stall_at_ && now >= *stall_at_) WarnOfStall();
  return std::nullopt;
}

void Exchange::OnMessage(std::span<const std::byte> message) {
  const std::optional<Header> header = Consume<Header>(message);
  if (!header || header->digest != digest_ || header->rank >= members_.size()) {
    broken_.Update(absl::FailedPreconditionError("the ranks were not all given the same handles"));
    return;
  }
  if (header->kind == Kind::kNudge) return;
  Member& member = members_[header->rank];
  const std::string_view bytes(reinterpret_cast<const char*>(message.data()), message.size());
  if (header->kind == Kind::kResignation) {
    member.gone.Update(absl::UnavailableError(absl::StrCat("it gave up: ", Printable(bytes))));
    return;
  }
  Entry& entry = member.entries[header->round % 2];
  if (entry.present() || header->round - round_ > 1) {
    broken_.Update(absl::FailedPreconditionError(
        absl::StrCat("rank ", header->rank, " is out of step; do two processes have that rank?")));
    return;
  }
  entry = Entry{header->kind, header->topic, std::string(bytes)};
}

bool Exchange::Send(Member& member, Kind kind, std::string_view bytes) {
  const Header header{digest_, round_, rank_, kind, own_.topic, 0};
  const absl::StatusOr<onesided::Outcome> outcome = transport_.SendImmediate(
      *member.peer, kTag, BytesOf(header), std::as_bytes(std::span(bytes)), {.priority = true});
  member.gone.Update(outcome.status());
  return !outcome.ok() || *outcome == onesided::Outcome::kDone;
}

absl::StatusOr<Exchange::Shares> Exchange::Conclude() {
  absl::Status failure = own_failure_;
  Shares shares;
  for (Member& member : members_) {
    Entry entry = std::exchange(member.entries[round_ % 2], {});
    if (entry.topic != own_.topic) {
      failure.Update(absl::FailedPreconditionError(
          absl::StrCat("rank ", shares.size(), " came to ", Describe(entry.topic), ", and rank ",
                       rank_, " to ", Describe(own_.topic))));
    } else if (entry.kind != Kind::kShare) {
      failure.Update(
          absl::UnavailableError(absl::StrCat("rank ", shares.size(), " could not ",
                                              Describe(own_.topic), ": ", Printable(entry.bytes))));
    }
    shares.push_back(std::move(entry.bytes));
  }
  ++round_;
  WEFT_RETURN_IF_ERROR(failure);
  return shares;
}

// Tells the other ranks, which may still reach the rank that we cannot, and would then wait for us.
absl::Status Exchange::Resign(const absl::Status& reason) {
  broken_ = reason;
  for (Member& member : members_) {
    Send(member, Kind::kResignation, broken_.message().substr(0, kLongestReason));
  }
  return broken_;
}

void Exchange::WarnOfStall() {
  stall_at_.reset();
  std::vector<size_t> late;
  for (size_t rank = 0; rank < members_.size(); ++rank) {
    if (!members_[rank].entries[round_ % 2].present()) late.push_back(rank);
  }
  const size_t count = late.size();
  late.resize(std::min(count, kMostRanksNamed));
  log_.Alert(absl::StrCat("for ", FormatDuration(stall_warning_), " (WEFT_STALL_WARNING) rank ",
                          rank_, " has waited for ", count, " of ", members_.size(), " ranks to ",
                          Describe(own_.topic), ": ", absl::StrJoin(late, ", "),
                          count > late.size() ? " and more" : ""));
}

}  // namespace weft::team
