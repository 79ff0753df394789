#pragma once

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/log.h"
#include "fabric/endpoint.h"

namespace weft::fabric {

// One rank's use of one NIC: a domain and a completion queue of its own, so that it shares no
// provider lock or failure with another, and the endpoints on them. Not thread-safe.
class Rail : Pinned {
 public:
  // With two, the one that touches callers' buffers can be closed without cutting off the other.
  enum class Endpoints { kOne, kControlAndData };

  // Hears of peers' writes that carried immediate data. It may post, but must not poll.
  class WriteListener {
   public:
    // `rail` is as given to Listen. `length` is valid only where the profile says so.
    virtual void OnWritten(uint8_t rail, uint64_t immediate, size_t length) = 0;

   protected:
    ~WriteListener() = default;
  };

  static absl::StatusOr<std::unique_ptr<Rail>> Open(const Library& library, const Nic& nic,
                                                    Endpoints endpoints, const Settings& settings,
                                                    Log& log,
                                                    uint32_t traffic_class = FI_TC_UNSPEC);
  ~Rail();

  const Nic& nic() const { return nic_; }
  Endpoint& control() { return *endpoints_.front(); }
  Endpoint& data() { return *endpoints_.back(); }
  void Listen(WriteListener& listener, uint8_t index) {
    listener_ = &listener;
    index_ = index;
  }

  // Makes progress, and runs the handlers of finished operations. Returns how many there were, or
  // a negative number if the queue itself has failed, as queue_failure() then explains.
  ssize_t Poll() {
    const ssize_t count = Read();
    return count == -FI_EAGAIN ? 0 : Dispatch(count);
  }
  const absl::Status& queue_failure() const { return queue_failure_; }
  // Errors that belong to no operation. The watch over peers finds out what they have broken.
  void LogEvents();

  // A fence, in two steps that only a rail with its own data endpoint can take. The first closes
  // that endpoint and polls: the operations that have not ended by then never will, and nothing
  // more lands through it. It gives false if it has to be called again.
  bool can_fence() const { return endpoints_.size() > 1; }
  [[nodiscard]] bool CloseData();
  // At another address. Routes and regions carry over.
  absl::Status ReopenData(Registrar::Regions regions);
  // Then only a thread that has a CUDA context may reopen with all regions.
  bool reopening_calls_cuda() { return data().registrar().rebinds_gpu_memory(); }

  // A further endpoint to send from, for the sake of its new connections. Closing it polls too,
  // and then has its user `let_go` of its routes and of the operations that remain.
  absl::StatusOr<Endpoint*> OpenScout();
  void CloseScout(Endpoint& scout, absl::FunctionRef<void()> let_go);

  // Takes every operation and buffer back from the provider, without running a handler. After it,
  // nothing may be posted, cancelled or polled.
  void Shut();

 private:
  Rail(const Library& library, const Nic& nic, const Settings& settings, Log& log,
       DomainObjects objects);

  ssize_t Read() { return fi_cq_read(objects_.queue.get(), batch_.data(), batch_.size()); }
  ssize_t Dispatch(ssize_t count);
  ssize_t DispatchError();
  void EmptyQueue();

  const Library& library_;
  const Nic& nic_;
  Log& log_;
  DomainObjects objects_;
  IdPool keys_;
  std::vector<std::unique_ptr<Endpoint>> endpoints_;
  std::vector<std::unique_ptr<Endpoint>> scouts_;
  WriteListener* listener_ = nullptr;
  uint8_t index_ = 0;
  std::vector<fi_cq_data_entry> batch_;
  absl::Status queue_failure_;
};

using Rails = std::vector<std::unique_ptr<Rail>>;

}  // namespace weft::fabric
