#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/log.h"
#include "fabric/ofi/closing_thread.h"
#include "fabric/ofi/endpoint.h"

namespace weft::fabric {

// Closes one rail's endpoints. Every endpoint that has been used must close through here: providers
// can crash or block in fi_close, and ProviderProfile::CloseMethod selects the workaround. Not
// thread-safe.
class Closer : NonMovable {
 public:
  // Polls the rail's CQs until they are empty.
  using Drain = absl::FunctionRef<void()>;

  // Whether peers may be in the middle of a transfer.
  enum class Traffic { kEnded, kInterrupted };

  Closer(const Nic& nic, Log& log);
  // Waits briefly for running closes, and detaches the threads that are still blocked.
  ~Closer();

  // Closes a data or auxiliary endpoint while the rail stays in use. Returns false if another
  // thread is registering memory; the caller must retry.
  [[nodiscard]] bool TryClose(Endpoint& endpoint, Drain drain);
  // Closes all of the rail's endpoints; the first must be the control endpoint. Completions are
  // dropped, and the CQs must not be read afterwards.
  void CloseAll(std::span<Endpoint* const> endpoints, Traffic traffic);

  // True once the endpoints being closed can no longer access any buffer or operation context.
  bool finished() const;
  void WaitUntilFinished() const;

 private:
  struct ClosingObjects;

  void ReadLastCompletions(Drain drain) const;
  static void DiscardUnexpected(Endpoint& endpoint, ClosingObjects& closing);
  void CloseEndpoint(Endpoint& endpoint, std::shared_ptr<ClosingObjects> closing, Traffic traffic);
  void LeakEndpoint(std::shared_ptr<ClosingObjects> closing);

  const Nic& nic_;
  Log& log_;
  const ProviderProfile::CloseMethod method_;
  std::list<ClosingThread> threads_;
  Instant latest_start_;
  // Endpoints that the destructor passes to the NIC's DeferredClose.
  std::vector<std::shared_ptr<ClosingObjects>> deferred_;
};

}  // namespace weft::fabric
