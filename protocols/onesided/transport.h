#pragma once

#include <memory>
#include <span>
#include <vector>

#include "protocols/node.h"
#include "protocols/onesided/fragments.h"
#include "protocols/onesided/mailbag.h"

namespace weft::onesided {

class Engine;
struct Order;

// Active messages, puts, gets and atomics between processes, over one device. Thread-safe, except
// where it says otherwise. docs/onesided.md has the rules, and types.h the outcomes.
//
// It serves peers even while its user makes no call, as the keeper thread then polls.
class Transport : Pinned {
 public:
  struct Options {
    // Among the node's.
    int device = 0;
    // NCCL's number; negative if there is none.
    int traffic_class = -1;
    // Beyond this many unfinished puts, gets and atomics, a call gives kBusy.
    size_t most_operations = 4096;
    // With a callback here, a peer that has been added and has connected is watched even while
    // nothing waits for it. It runs if that peer dies or is cut off, but not if it closes.
    Callback on_peer_lost;
    // For a user that cannot keep its messages in order once one has been refused.
    Fragments::Supply fragments = Fragments::Supply::kLimited;
  };

  // The node must serve one-sided communication.
  static absl::StatusOr<std::unique_ptr<Transport>> Open(std::shared_ptr<Node> node,
                                                         const Options& options);
  // Closes it, and frees every peer and region.
  ~Transport();

  // Waits up to 2 s for what has been accepted, and as long again for peers to have it. Then fails
  // the rest, and runs every callback that is owed. After it, the NICs touch no memory, and only
  // Deregister and RemovePeer succeed.
  void Close();
  // The same without the first wait.
  void Abort();

  const Card& card() const { return card_; }
  const std::string& device_name() const;
  // Why kRemoteAtomic cannot be had for GPU memory, or OK.
  const absl::Status& no_gpu_atomics() const { return node_->outfit().no_gpu_atomics; }
  // Whether atomics are also atomic against those of the target's CPU.
  bool atomics_agree_with_cpu() const;

  // Adds all or none, and connects to none. A card that is known gives the same peer again.
  absl::StatusOr<std::vector<Peer*>> AddPeers(std::span<const Card> cards);
  // Skips null and unknown ones. What has been accepted runs on, and its callbacks still name the
  // peer; no other use may be made of it.
  void RemovePeer(Peer* peer);

  // Not while another thread is in Progress.
  absl::Status SetHandler(Tag tag, Handler handler);
  // Polls, and runs handlers and callbacks, which may make any call but Close and Abort. Gives
  // their number.
  size_t Progress();
  // Sends what has been held back to share packets, for a caller that may not poll again soon.
  void Push();

  // These give an empty fragment if its class is spent, or if there is none so large.
  Fragment Allocate(size_t size) { return fragments_.Allocate(size); }
  // Room for a header, and then `data`; the fragment's size shows how much of that it has taken. If
  // it borrows the data, that must stay untouched until the send is over.
  Fragment Prepare(size_t header_room, std::span<const std::byte> data) {
    return fragments_.Prepare(header_room, data);
  }
  // Why those gave nothing. OK if it is only that all are in use.
  absl::Status WhyNoFragment(size_t size) const;
  // Gives kDone or kQueued. The caller keeps the fragment, untouched until the send is over.
  absl::StatusOr<Outcome> Send(Peer& peer, Tag tag, const Fragment& fragment,
                               const Callback& callback = {}, SendFlags flags = {});
  // Takes the fragment, unless the call is an error.
  absl::StatusOr<Outcome> Send(Peer& peer, Tag tag, Fragment&& fragment,
                               const Callback& callback = {}, SendFlags flags = {});
  // Copies both out, up to kEagerLimit, and gives kDone; or sends nothing, and gives kBusy. Then
  // `instead`, if given, gets an unfilled fragment of their size, provided that one is free.
  absl::StatusOr<Outcome> SendImmediate(Peer& peer, Tag tag, std::span<const std::byte> header,
                                        std::span<const std::byte> payload, SendFlags flags = {},
                                        Fragment* instead = nullptr);

  // Bits that are no rights are dropped. The region's key is for peers.
  absl::StatusOr<Region*> Register(std::span<std::byte> bytes, unsigned rights,
                                   const std::optional<GpuMemory>& on_gpu = {});
  // Fails, with nothing changed, while an operation of ours uses it.
  absl::Status Deregister(Region* region);

  // Each is over once its effect is visible at its destination. One of no bytes and no signal is
  // kDone; any other that is accepted is kQueued, even while the peer is still connecting.
  absl::StatusOr<Outcome> Put(Peer& peer, Local source, Remote target,
                              const Callback& callback = {});
  absl::StatusOr<Outcome> Put(Peer& peer, Local source, Remote target, const Signal& signal,
                              const Callback& callback = {});
  // A signal without a put of its own.
  absl::StatusOr<Outcome> Raise(Peer& peer, const Signal& signal, const Callback& callback = {});
  absl::StatusOr<Outcome> Get(Peer& peer, Local destination, Remote source,
                              const Callback& callback = {});
  // `old` is empty, or host memory of the atomic's width.
  absl::StatusOr<Outcome> Apply(Peer& peer, Remote word, const Atomic& atomic, Local old = {},
                                const Callback& callback = {});

  // Polls until every earlier put, get and atomic is over, for one peer or for all, and gives the
  // first failure since the last such flush. Runs no callback.
  absl::Status Flush(Peer* peer = nullptr);
  // Makes what the NICs have written to this region's GPU visible to its kernels. It takes a round
  // trip through each NIC, and kRemoteRead.
  absl::Status FlushToGpu(const Region& region);

 private:
  Transport(std::shared_ptr<Node> node, Owner owner, std::shared_ptr<Station> station,
            Engine& engine, const Options& options);

  void Shut();

  size_t Deliver(std::unique_ptr<Mailbag> bag);
  absl::StatusOr<Outcome> Dispatch(Peer& peer, Tag tag, const Fragment& fragment, Fragment* to_take,
                                   const Callback& callback, SendFlags flags);
  absl::Status CheckLocal(const Order& order) const;
  absl::StatusOr<Outcome> Submit(Peer& peer, Order& order);
  // False if it has to wait for fragments.
  absl::StatusOr<bool> Equip(Order& order);

  const std::shared_ptr<Node> node_;
  const Owner owner_;
  const std::shared_ptr<Station> station_;
  Engine& engine_;
  Fragments& fragments_;
  const size_t most_operations_;
  // The NICs can use only registered memory.
  const bool needs_local_regions_;
  Card card_{};
  Mailbag::Handlers handlers_{};
  std::atomic<bool> closed_ = false;
};

}  // namespace weft::onesided
