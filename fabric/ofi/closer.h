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

// Closes one rail's endpoints. Providers can crash or block in fi_close, and
// ProviderProfile::CloseMethod selects the workaround. Not thread-safe.
//
// Only this class may close an endpoint that has been used, and only the Rail that owns it may call
// it, on whichever thread has exclusive use of that rail. There are three occasions:
//  - Rail::CloseData closes the data endpoint, for an endpoint reset.
//  - Rail::CloseAuxEndpoint closes an auxiliary endpoint that is not needed any more.
//  - Rail::CloseEndpoints closes them all, at teardown or else in the rail's destructor.
// fi_close runs within that call, unless it may block: then it runs on a ClosingThread. shm's waits
// in a DeferredClose for the NIC's last rail, and an endpoint that cannot close safely is leaked.
//
// An endpoint that never had a peer or an operation, such as that of a NIC probe, needs none of
// this, and closes when its EndpointObjects are destroyed.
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
  // True while a close is still running and the destructor's wait for it has not timed out.
  bool destructor_may_wait() const;

 private:
  struct ClosingObjects;

  bool HasRunningThread() const;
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
