#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/pool.h"
#include "core/roster.h"
#include "fabric/endpoint.h"

namespace weft::fabric {

// Hears of peers' writes that carried immediate data. It may post, but must not poll.
class WriteListener {
 public:
  // `rail` is as given to Rail::Listen. `length` is valid only where the profile says so.
  virtual void OnWritten(uint8_t rail, uint64_t immediate, size_t length) = 0;

 protected:
  ~WriteListener() = default;
};

// Carries a write's immediate data in a message that follows it on the same connection, for a
// provider that keeps the two in order and loses real immediates. Not thread-safe.
class WriteNotifier : Pinned {
 public:
  static absl::StatusOr<std::unique_ptr<WriteNotifier>> Create(Endpoint& endpoint,
                                                               WriteListener& listener,
                                                               uint8_t rail);

  // As Endpoint::Write. The operation completes when the message has, too.
  PostResult Write(Buffer buffer, fi_addr_t to, RemoteBuffer target, uint64_t immediate,
                   Operation& operation);
  // Posts what the provider has not taken yet. Not from a handler.
  void Service() {
    if (!unposted_.empty() || !unsent_.empty()) PostWaiting();
  }
  // The endpoint has closed. Writes that have not completed never will.
  void OnClosed();

 private:
  struct Notice;
  struct Part : Operation {
    Part(Handler on_completion, Notice& whole) : Operation(on_completion), notice(whole) {}
    Notice& notice;
  };
  // A message to send or to receive.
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
  // Their writes have succeeded.
  std::vector<Notice*> unsent_;
};

}  // namespace weft::fabric
