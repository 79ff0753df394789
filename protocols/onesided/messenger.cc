#include "protocols/onesided/messenger.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace weft::onesided {
namespace {

using link::RecordType;

// Credit is returned only in amounts of at least this, so the rest must fit the largest message.
constexpr size_t kCreditBatch = kMessageCredit / 4;
static_assert(kMessageCredit - kCreditBatch >= CostOf(kLargestSend));

std::span<const std::byte> TakeFront(std::span<const std::byte>& bytes, size_t most) {
  const auto front = bytes.first(std::min(bytes.size(), most));
  bytes = bytes.subspan(front.size());
  return front;
}

}  // namespace

void Messenger::OnCredit(const link::Record& record, Mailbag& mail) {
  const auto bytes = static_cast<uint64_t>(record.token);
  if (bytes > kMessageCredit - credit_) return line_.Condemn("credit that it never had");
  AddCredit(bytes, mail);
}

void Messenger::Fail(const absl::Status& reason, Mailbag& mail) {
  credit_ = 0;
  while (!waiting_.empty()) {
    Parcel parcel = waiting_.Pop();
    parcel.notice.status = reason;
    mail.Add(std::move(parcel.notice));
  }
}

telemetry::Backlog Messenger::Survey(Instant now) {
  for (size_t end = waiting_.size(); end != 0 && waiting_[end - 1].since == Instant(); --end)
    waiting_[end - 1].since = now;
  telemetry::Backlog backlog{waiting_.size()};
  if (!waiting_.empty()) backlog.oldest = now - waiting_.front().since;
  if (!std::exchange(refused_, false)) {
    refused_since_ = {};
    return backlog;
  }
  if (refused_since_ == Instant()) refused_since_ = now;
  backlog += {1, now - refused_since_};
  return backlog;
}

void Messenger::OnMessage(const link::Record& record, Peer* from, Mailbag& mail) {
  const auto [tag, size] = std::bit_cast<MessageLabel>(record.token);
  std::span<const std::byte> message = record.body;
  if (tag >= kTags || size > kLargestSend || partial_.size() + message.size() > size ||
      uncollected_ + owed_ + CostOf(size) > kMessageCredit) [[unlikely]] {
    return line_.Condemn("a message that is malformed, or beyond its credit");
  }
  if (message.size() != size) {
    partial_.insert(partial_.end(), message.begin(), message.end());
    if (partial_.size() != size) return;
    message = partial_;
  }
  mail.Add(from, static_cast<Tag>(tag), message);
  uncollected_ += CostOf(size);
  line_.received.Add(size);
  partial_.clear();
}

void Messenger::OnCollected() {
  owed_ += std::exchange(uncollected_, 0);
  if (owed_ < kCreditBatch) return;
  line_.Send(RecordType::kMessageCredit, std::exchange(owed_, 0), {}, {}, Haste::kPriority);
}

void Messenger::Transmit(Tag tag, std::span<const std::byte> head, std::span<const std::byte> tail,
                         Haste haste) {
  const size_t size = head.size() + tail.size();
  const auto label = std::bit_cast<uint64_t>(MessageLabel{tag, static_cast<uint32_t>(size)});
  credit_ -= CostOf(size);
  refused_since_ = {};
  line_.sent.Add(size);
  const Instant start = line_.meter().TakeSample() ? Clock::now() : Instant();
  const size_t most = line_.largest_body();
  while (head.size() + tail.size() > most) {
    const auto body = TakeFront(head, most);
    line_.Send(RecordType::kMessage, label, body, TakeFront(tail, most - body.size()));
  }
  line_.Send(RecordType::kMessage, label, head, tail, haste);
  if (start != Instant()) [[unlikely]] {
    line_.meter().OnTimed(line_.peer(), link::Meter::Kind::kSend, start, size);
  }
}

void Messenger::AddCredit(size_t bytes, Mailbag& mail) {
  credit_ += bytes;
  while (!waiting_.empty() &&
         CostOf(waiting_.front().head.size() + waiting_.front().tail.size()) <= credit_) {
    Parcel parcel = waiting_.Pop();
    Transmit(parcel.tag, parcel.head, parcel.tail, Haste::kNone);
    mail.Add(std::move(parcel.notice));
  }
}

}  // namespace weft::onesided
