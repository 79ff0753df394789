#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/log.h"
#include "fabric/closing_thread.h"
#include "fabric/endpoint.h"

namespace weft::fabric {

// Closes one rail's endpoints; nothing else closes one that has been in use. Each provider has its
// own way to crash or block in fi_close, and Profile::Closing says which steps avoid it.
// Not thread-safe.
class Closer : Pinned {
 public:
  // Reads the rail's completion queues until they are empty.
  using Drain = absl::FunctionRef<void()>;

  // Whether peers may be in the middle of a transfer.
  enum class Traffic { kEnded, kInterrupted };

  Closer(const Nic& nic, Log& log);
  // Waits briefly for closes that are still running, and leaves those that block to the process.
  ~Closer();

  // For an endpoint that receives no messages of the rail's user, while the rail stays in use.
  // False if it has to be called again, as another thread is registering memory.
  [[nodiscard]] bool TryClose(Endpoint& endpoint, Drain drain);
  // For all of the rail's endpoints, of which the first receives its user's messages. Completions
  // are dropped, and the queues must not be read afterwards.
  void CloseAll(std::span<Endpoint* const> endpoints, Traffic traffic);

  // Whether the endpoints that it was given can touch no buffer or operation any more.
  bool finished() const;
  void AwaitFinished() const;

 private:
  struct Remains;

  void ReadLastCompletions(Drain drain) const;
  static void DiscardUnexpected(Endpoint& endpoint, Remains& remains);
  void Dispose(Endpoint& endpoint, std::shared_ptr<Remains> remains, Traffic traffic);
  void KeepOpen(std::shared_ptr<Remains> remains);

  const Nic& nic_;
  Log& log_;
  const Profile::Closing method_;
  std::list<ClosingThread> threads_;
  Instant latest_start_;
  // For the graveyard.
  std::vector<std::shared_ptr<Remains>> unpolled_;
};

}  // namespace weft::fabric
