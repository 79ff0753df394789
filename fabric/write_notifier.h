#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/pool.h"
#include "core/roster.h"
#include "fabric/endpoint.h"

namespace weft::fabric {

// Handles peers' writes that carry immediate data. A handler may post, but must not poll.
class WriteListener {
 public:
  // `rail` is the index passed to Rail::SetRemoteWriteHandler. `length` is valid only for
  // ProviderProfile::Immediate::kWithLength.
  virtual void OnWritten(uint8_t rail, uint64_t immediate, size_t length) = 0;

 protected:
  ~WriteListener() = default;
};

// Sends a write's immediate data in a message that follows it on the same connection, for a
// provider that orders sends after writes but mishandles immediate data. Not thread-safe.
class WriteNotifier : Pinned {
 public:
  static absl::StatusOr<std::unique_ptr<WriteNotifier>> Create(Endpoint& endpoint,
                                                               WriteListener& listener,
                                                               uint8_t rail);

  // Like Endpoint::Write. The operation completes when both the write and the message have.
  PostResult Write(Buffer buffer, fi_addr_t to, RemoteBuffer target, uint64_t immediate,
                   Operation& operation);
  // Posts the pending receives and messages. Must not be called from a completion handler.
  void Service() {
    if (!unposted_.empty() || !unsent_.empty()) PostWaiting();
  }
  // Call after the endpoint has closed. Outstanding writes are dropped without completing.
  void OnClosed();

 private:
  struct Notice;
  struct Part : Operation {
    Part(Handler on_completion, Notice& whole) : Operation(on_completion), notice(whole) {}
    Notice& notice;
  };
  // The state of one immediate-data message, outgoing or incoming.
  struct Notice : Pinned {
    Notice(WriteNotifier& notifier, Operation::Handler on_message)
        : owner(notifier), write(&OnWritten, *this), message(on_message, *this) {}

    WriteNotifier& owner;
    Part write;
    Part message;
    uint64_t immediate = 0;
    void* descriptor = nullptr;
    Operation* caller = nullptr;
    fi_addr_t to = FI_ADDR_NOTAVAIL;
    bool writing = true;
    bool sending = false;
    bool sent = false;
    std::optional<OperationError> error;
    uint32_t place = 0;
  };

  WriteNotifier(Endpoint& endpoint, WriteListener& listener, uint8_t rail, Freelist<Notice> list);

  static void OnWritten(Operation& operation, size_t, const OperationError* error);
  static void OnSent(Operation& operation, size_t, const OperationError* error);
  static void OnReceived(Operation& operation, size_t length, const OperationError* error);
  static Buffer BufferOf(Notice& notice);

  void PostWaiting();
  void Complete(Notice& notice);

  Endpoint& endpoint_;
  WriteListener& listener_;
  const uint8_t rail_;
  Pool<Notice> pool_;
  std::vector<Pool<Notice>::Handle> receives_;
  std::vector<Notice*> unposted_;
  Roster<Notice> outgoing_;
  // Notifications whose write succeeded, but whose message has not been posted yet.
  std::vector<Notice*> unsent_;
};

}  // namespace weft::fabric
