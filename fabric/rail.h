#pragma once

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/log.h"
#include "fabric/closer.h"
#include "fabric/endpoint.h"
#include "fabric/write_notifier.h"

namespace weft::fabric {

// One rank's use of one NIC: domains and completion queues of its own, so that it shares no
// provider lock or failure with another, and the endpoints on them. Not thread-safe.
class Rail : Pinned {
 public:
  // With two, the one that touches callers' buffers can be closed without cutting off the other.
  enum class Endpoints { kOne, kControlAndData };

  static absl::StatusOr<std::unique_ptr<Rail>> Open(const Library& library, const Nic& nic,
                                                    Endpoints endpoints, const Settings& settings,
                                                    Log& log,
                                                    uint32_t traffic_class = FI_TC_UNSPEC);
  ~Rail();

  const Nic& nic() const { return nic_; }
  Endpoint& control() { return *endpoints_.front(); }
  Endpoint& data() { return *endpoints_.back(); }
  // Before any write with immediate data, to or from it.
  absl::Status Listen(WriteListener& listener, uint8_t index);
  // On the data endpoint. The target's listener hears of `immediate` once the bytes are in place.
  PostResult Write(Buffer buffer, fi_addr_t to, RemoteBuffer target,
                   std::optional<uint64_t> immediate, Operation& operation) {
    return notifier_ && immediate ? notifier_->Write(buffer, to, target, *immediate, operation)
                                  : data().Write(buffer, to, target, immediate, operation);
  }

  // Makes progress, and runs the handlers of finished operations. Returns how many there were, or
  // a negative number if the queue itself has failed, as queue_failure() then explains.
  ssize_t Poll() {
    const ssize_t count = PollQueue(*domain_);
    return polls_data_apart_ ? PollData(count) : count;
  }
  const absl::Status& queue_failure() const { return queue_failure_; }
  // Errors that belong to no operation. The watch over peers finds out what they have broken.
  void LogEvents();

  // A fence, in steps that only a rail with its own data endpoint can take. The first closes that
  // endpoint and polls. It gives false if it has to be called again.
  bool can_fence() const { return endpoints_.size() > 1; }
  [[nodiscard]] bool CloseData();
  // Once this holds, the operations that have not ended never will, and nothing more lands through
  // an endpoint that was closed or shut.
  bool closed() const { return closer_.finished(); }
  // At another address. Routes and regions carry over.
  absl::Status ReopenData(Registrar::Regions regions);
  // Then only a thread that has a CUDA context may reopen with all regions.
  bool reopening_calls_cuda() { return data().registrar().rebinds_gpu_memory(); }

  // A further endpoint to send from, for the sake of its new connections. Closing it polls too,
  // and then has its user `let_go` of its routes and of the operations that remain.
  absl::StatusOr<Endpoint*> OpenScout();
  void CloseScout(Endpoint& scout, absl::FunctionRef<void()> let_go);

  // Whether the user must cancel the receives that it has posted before it calls Shut, as the
  // provider goes on matching them while it closes.
  bool wants_receives_cancelled() const {
    return nic_.profile.closing == Profile::Closing::kInBackground ||
           nic_.profile.needs_shared_receive_queue;
  }
  // Takes every operation and buffer back from the provider, without running a handler. After it,
  // nothing may be posted, cancelled or polled. Several rails can do so side by side.
  void Shut(Closer::Traffic traffic = Closer::Traffic::kEnded);
  void AwaitClosed() const { closer_.AwaitFinished(); }

 private:
  Rail(const Library& library, const Nic& nic, const Settings& settings, Log& log);

  absl::StatusOr<std::shared_ptr<DomainObjects>> DomainForAnotherEndpoint();

  ssize_t PollQueue(DomainObjects& domain) {
    const ssize_t count = Read(domain);
    return count == -FI_EAGAIN ? 0 : Dispatch(domain, count);
  }
  ssize_t Read(const DomainObjects& domain) {
    return fi_cq_read(domain.queue.get(), batch_.data(), batch_.size());
  }
  ssize_t PollData(ssize_t of_control);
  ssize_t Dispatch(DomainObjects& domain, ssize_t count);
  ssize_t DispatchError(DomainObjects& domain);
  void Drain();

  // The control endpoint's.
  DomainObjects* domain_ = nullptr;
  // The data endpoint has a queue of its own, or a notifier.
  bool polls_data_apart_ = false;
  std::vector<fi_cq_data_entry> batch_;

  const Library& library_;
  const Nic& nic_;
  const size_t queue_size_;
  Log& log_;
  Closer closer_{nic_, log_};
  IdPool keys_;
  std::vector<std::unique_ptr<Endpoint>> endpoints_;
  std::vector<std::unique_ptr<Endpoint>> scouts_;
  std::unique_ptr<WriteNotifier> notifier_;
  WriteListener* listener_ = nullptr;
  uint8_t index_ = 0;
  bool shut_ = false;
  absl::Status queue_failure_;
};

using Rails = std::vector<std::unique_ptr<Rail>>;

}  // namespace weft::fabric
