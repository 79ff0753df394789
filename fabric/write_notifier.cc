#include "fabric/write_notifier.h"

#include <utility>

#include "absl/memory/memory.h"
#include "core/status.h"

namespace weft::fabric {
namespace {

// A message that finds no posted receive waits in the provider only until the next poll.
constexpr size_t kPostedReceives = 128;

}  // namespace

absl::StatusOr<std::unique_ptr<WriteNotifier>> WriteNotifier::Create(Endpoint& endpoint,
                                                                     WriteListener& listener,
                                                                     uint8_t rail) {
  const PoolOptions options{.initial = 2 * kPostedReceives, .step = kPostedReceives};
  WEFT_ASSIGN_OR_RETURN(
      auto list, Freelist<Notice>::Create(MessagePoolOptions(endpoint.registrar(), options)));
  return absl::WrapUnique(new WriteNotifier(endpoint, listener, rail, std::move(list)));
}

WriteNotifier::WriteNotifier(Endpoint& endpoint, WriteListener& listener, uint8_t rail,
                             Freelist<Notice> list)
    : endpoint_(endpoint), listener_(listener), rail_(rail), pool_(std::move(list)) {
  while (receives_.size() < kPostedReceives) {
    const auto& receive = receives_.emplace_back(pool_.Allocate(*this, &OnReceived));
    receive->descriptor = DescriptorOf(receive);
    unposted_.push_back(receive.get());
  }
}

PostResult WriteNotifier::Write(Buffer buffer, fi_addr_t to, RemoteBuffer target,
                                uint64_t immediate, Operation& operation) {
  auto handle = pool_.Allocate(*this, &OnSent);
  if (!handle) return PostResult(-FI_ENOMEM);
  const PostResult result = endpoint_.Write(buffer, to, target, std::nullopt, handle->write);
  if (!result.posted()) return result;
  handle->descriptor = DescriptorOf(handle);
  Notice& notice = outgoing_.Add(std::move(handle));
  notice.immediate = immediate;
  notice.caller = &operation;
  notice.to = to;
  // If this post fails, the retry waits for the write's completion. Otherwise it could use a new
  // connection, and announce a write that the old connection lost.
  notice.sending = endpoint_.Send(BufferOf(notice), to, notice.message).posted();
  return result;
}

void WriteNotifier::OnClosed() {
  unsent_.clear();
  while (outgoing_.size() != 0) pool_.Release(outgoing_.Remove(**outgoing_.begin()));
  unposted_.clear();
  for (const auto& receive : receives_) unposted_.push_back(receive.get());
}

void WriteNotifier::OnWritten(Operation& operation, size_t, const OperationError* error) {
  Notice& notice = static_cast<Part&>(operation).notice;
  notice.writing = false;
  if (error != nullptr) notice.error = *error;
  if (notice.sending) return;
  notice.error || notice.sent ? notice.owner.Complete(notice)
                              : notice.owner.unsent_.push_back(&notice);
}

void WriteNotifier::OnSent(Operation& operation, size_t, const OperationError* error) {
  Notice& notice = static_cast<Part&>(operation).notice;
  notice.sending = false;
  notice.sent = true;
  if (error != nullptr && !notice.error) notice.error = *error;
  if (!notice.writing) notice.owner.Complete(notice);
}

void WriteNotifier::OnReceived(Operation& operation, size_t length, const OperationError* error) {
  Notice& notice = static_cast<Part&>(operation).notice;
  WriteNotifier& notifier = notice.owner;
  notifier.unposted_.push_back(&notice);
  if (error == nullptr && length == sizeof(notice.immediate)) {
    notifier.listener_.OnWritten(notifier.rail_, notice.immediate, 0);
  }
}

Buffer WriteNotifier::BufferOf(Notice& notice) {
  return {std::as_writable_bytes(std::span(&notice.immediate, 1)), notice.descriptor};
}

void WriteNotifier::PostWaiting() {
  if (!endpoint_.open()) return;
  while (!unposted_.empty() &&
         endpoint_.Receive(BufferOf(*unposted_.back()), unposted_.back()->message).posted()) {
    unposted_.pop_back();
  }
  for (Notice* notice : std::exchange(unsent_, {})) {
    const PostResult result = endpoint_.Send(BufferOf(*notice), notice->to, notice->message);
    notice->sending = result.posted();
    if (result.busy()) {
      unsent_.push_back(notice);
    } else if (!result.posted()) {
      notice->error = {static_cast<int>(-result.code()), endpoint_.Error("fi_send", result)};
      Complete(*notice);
    }
  }
}

void WriteNotifier::Complete(Notice& notice) {
  Operation& caller = *notice.caller;
  const std::optional<OperationError> error = std::move(notice.error);
  pool_.Release(outgoing_.Remove(notice));
  caller.handler(caller, 0, error ? &*error : nullptr);
}

}  // namespace weft::fabric
