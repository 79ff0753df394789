#pragma once

#include <memory>
#include <span>
#include <vector>

#include "protocols/onesided/completion_batch.h"
#include "protocols/onesided/fragment_pool.h"
#include "runtime/runtime.h"

namespace weft::onesided {

class OnesidedProtocol;
struct OpParams;

// Active messages, puts, gets and atomics between processes, over one device. Thread-safe, unless
// noted. docs/onesided.md has the rules, and types.h the outcomes.
//
// Peers are served even while the user makes no call, as the progress thread then polls.
class Transport : NonMovable {
 public:
  struct Options {
    // An index into the runtime's devices.
    int device = 0;
    // NCCL's traffic class, or negative for none.
    int traffic_class = -1;
    // With this many puts, gets and atomics unfinished, a further one returns kBusy.
    size_t max_operations = 4096;
    // If set, every added and connected peer is monitored, even while nothing waits for it. The
    // callback runs if such a peer dies or becomes unreachable, but not if it closes.
    Callback on_peer_lost;
    // kUnlimited is for a user that cannot keep its messages in order after a failed allocation.
    FragmentPool::GrowthLimit fragment_limit = FragmentPool::GrowthLimit::kLimited;
  };

  // The runtime must support one-sided communication.
  static absl::StatusOr<std::unique_ptr<Transport>> Open(std::shared_ptr<Runtime> runtime,
                                                         const Options& options);
  // Calls Close, and frees every peer and region.
  ~Transport();

  // Waits up to 2 s for accepted work to complete, and as long again for its delivery. Then fails
  // the rest, and runs every outstanding callback. Afterwards the NICs touch no memory, and only
  // Deregister and RemovePeer succeed.
  void Close();
  // Like Close, without the first wait.
  void Abort();

  const WorkerAddress& worker_address() const { return worker_address_; }
  const std::string& device_name() const;
  // OK if GPU memory can be registered with kRemoteAtomic; otherwise the reason why not.
  const absl::Status& gpu_atomics_status() const {
    return runtime_->resources().gpu_atomics_status;
  }
  // Whether atomics are also atomic against those of the target's CPU.
  bool atomics_coherent_with_cpu() const;

  // Adds all peers or none, without connecting. A known address returns the same Peer again.
  absl::StatusOr<std::vector<Peer*>> AddPeers(std::span<const WorkerAddress> addresses);
  // Ignores a null or unknown peer. Accepted work continues, and its callbacks still name the peer;
  // the pointer must not be used otherwise.
  void RemovePeer(Peer* peer);

  // Must not be called while another thread is in Progress.
  absl::Status SetHandler(Tag tag, Handler handler);
  // Polls, and runs handlers and callbacks, which may call any method but Close and Abort. Returns
  // how many messages and completions it delivered.
  size_t Progress();
  // Sends the records that are held back for batching, for a caller that may not poll again soon.
  void SendPending();

  // Both return an empty fragment if the size class is exhausted, or if no class is large enough.
  Fragment Allocate(size_t size) { return fragments_.Allocate(size); }
  // Reserves room for a header, followed by `data`; the fragment's size shows how much of the data
  // fitted. Borrowed data must not change until the send completes.
  Fragment Prepare(size_t header_room, std::span<const std::byte> data) {
    return fragments_.Prepare(header_room, data);
  }
  // Why Allocate or Prepare returned an empty fragment. OK if the class is merely exhausted.
  absl::Status AllocationError(size_t size) const;
  // Returns kDone or kQueued. The caller keeps the fragment, unchanged until the send completes.
  absl::StatusOr<Outcome> Send(Peer& peer, Tag tag, const Fragment& fragment,
                               const Callback& callback = {}, SendFlags flags = {});
  // Takes ownership of the fragment, unless it returns an error.
  absl::StatusOr<Outcome> Send(Peer& peer, Tag tag, Fragment&& fragment,
                               const Callback& callback = {}, SendFlags flags = {});
  // Copies header and payload, up to kEagerLimit, and returns kDone; or sends nothing and returns
  // kBusy. On kBusy, `fallback`, if given, gets an unfilled fragment of that size, if one is free.
  absl::StatusOr<Outcome> SendImmediate(Peer& peer, Tag tag, std::span<const std::byte> header,
                                        std::span<const std::byte> payload, SendFlags flags = {},
                                        Fragment* fallback = nullptr);

  // Ignores bits that are not AccessFlags. Peers access the region through its rkey.
  absl::StatusOr<Region*> Register(std::span<std::byte> bytes, unsigned access,
                                   const std::optional<GpuMemory>& on_gpu = {});
  // Fails, and changes nothing, while a local operation uses the region.
  absl::Status Deregister(Region* region);

  // An operation completes once its effect is visible at its destination. One with no bytes and no
  // signal returns kDone; any other that is accepted returns kQueued, even while connecting.
  absl::StatusOr<Outcome> Put(Peer& peer, Local source, Remote target,
                              const Callback& callback = {});
  absl::StatusOr<Outcome> Put(Peer& peer, Local source, Remote target, const Signal& signal,
                              const Callback& callback = {});
  // Sends a signal without a put.
  absl::StatusOr<Outcome> PostSignal(Peer& peer, const Signal& signal,
                                     const Callback& callback = {});
  absl::StatusOr<Outcome> Get(Peer& peer, Local destination, Remote source,
                              const Callback& callback = {});
  // `old` is empty, or host memory of the atomic's width.
  absl::StatusOr<Outcome> PostAtomic(Peer& peer, Remote word, const Atomic& atomic, Local old = {},
                                     const Callback& callback = {});

  // Polls until every earlier put, get and atomic has completed, for one peer or for all. Returns
  // the first failure since the last such flush. Runs no callback.
  absl::Status Flush(Peer* peer = nullptr);
  // Makes the NICs' writes to this region's GPU visible to its kernels. Takes a round trip through
  // each NIC, and requires kRemoteRead.
  absl::Status FlushToGpu(const Region& region);

 private:
  Transport(std::shared_ptr<Runtime> runtime, WorkerKey worker_key, std::shared_ptr<Worker> worker,
            OnesidedProtocol& protocol, const Options& options);

  void Shutdown();

  size_t Deliver(std::unique_ptr<CompletionBatch> batch);
  absl::StatusOr<Outcome> SendFragment(Peer& peer, Tag tag, const Fragment& fragment,
                                       Fragment* to_take, const Callback& callback,
                                       SendFlags flags);
  absl::Status CheckLocal(const OpParams& params) const;
  absl::StatusOr<Outcome> Submit(Peer& peer, OpParams& params);
  // Allocates the bounce buffer and atomic words, where needed. False if no fragment is free.
  absl::StatusOr<bool> AllocBounce(OpParams& params);

  const std::shared_ptr<Runtime> runtime_;
  const WorkerKey worker_key_;
  const std::shared_ptr<Worker> worker_;
  ProgressEngine& engine_;
  OnesidedProtocol& protocol_;
  FragmentPool& fragments_;
  const size_t max_operations_;
  // The provider requires local buffers to be registered.
  const bool needs_local_regions_;
  WorkerAddress worker_address_{};
  CompletionBatch::Handlers handlers_{};
  std::atomic<bool> closed_ = false;
};

}  // namespace weft::onesided
