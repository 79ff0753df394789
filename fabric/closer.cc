#include "fabric/closer.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <utility>

#include "fabric/sockets.h"

namespace weft::fabric {
namespace {

using enum Profile::Closing;

// ofi_rxm reads one completion of the NIC's for each call, and says nothing of those that are its
// own, so an empty queue proves little there.
constexpr int kDrainsForLastWrites = 128;
// Half of what tcp handles in one poll.
constexpr size_t kSocketsPerDrain = 64;
constexpr size_t kDiscardsPerRound = 256;
// No receive is posted again, so only a stranger's writes could keep a queue from emptying.
constexpr size_t kMostDropped = 1 << 20;
// A close that does not block takes a few milliseconds.
constexpr Duration kUsualCloseTime = std::chrono::milliseconds(250);

// Reads a queue to its end, and says how many operations have ended.
size_t DropCompletions(DomainObjects& domain) {
  size_t operations = 0;
  for (size_t i = 0; i < kMostDropped; ++i) {
    fi_cq_data_entry entry{};
    ssize_t count = fi_cq_read(domain.queue.get(), &entry, 1);
    if (fi_cq_err_entry error{}; count == -FI_EAVAIL) {
      count = domain.ReadError(error);
      entry = {.op_context = error.op_context, .flags = error.flags};
    }
    if (count <= 0) break;
    if (entry.op_context != nullptr && (entry.flags & FI_REMOTE_WRITE) == 0) ++operations;
  }
  return operations;
}

}  // namespace

// An endpoint, after what it needs until it has closed.
struct Closer::Remains : Pinned {
  ~Remains() {
    objects.endpoint.reset();
    RemovePeers();
  }
  void RemovePeers() {
    for (fi_addr_t peer : std::exchange(peers, {})) fi_av_remove(objects.vector.get(), &peer, 1, 0);
  }

  std::vector<fi_addr_t> peers;
  std::deque<std::array<fi_context2, kDiscardsPerRound>> discards;
  std::shared_ptr<DomainObjects> domain;
  EndpointObjects objects;
};

Closer::Closer(const Nic& nic, Log& log) : nic_(nic), log_(log), method_(nic.profile.closing) {
  if (nic_.graveyard) nic_.graveyard->CountLiving();
}

Closer::~Closer() {
  if (nic_.graveyard) {
    nic_.graveyard->Bury(std::make_shared<decltype(unpolled_)>(std::move(unpolled_)));
  }
  const Instant deadline = latest_start_ + kUsualCloseTime;
  const auto running = [this] { return !std::ranges::all_of(threads_, &ClosingThread::done); };
  for (Backoff backoff; running() && Clock::now() < deadline;) backoff.Wait();
}

bool Closer::TryClose(Endpoint& endpoint, Drain drain) {
  ReadLastCompletions(drain);
  if (!endpoint.registrar_.TryUnbind()) return false;
  if (method_ == kAfterItsSockets) {
    const size_t descriptors = ShutDownSocketsAt(endpoint.addresses().own());
    for (size_t i = 0; i <= descriptors / kSocketsPerDrain; ++i) drain();
  }
  Dispose(endpoint, std::make_shared<Remains>(), Traffic::kInterrupted);
  // tcp reports the operations that closing has dropped, so their contexts must live until then.
  drain();
  return true;
}

void Closer::CloseAll(std::span<Endpoint* const> endpoints, Traffic traffic) {
  // shm writes to a buffer only while it is polled, so not polling does as much as closing. tcp
  // would accept sockets that nothing closes.
  const bool drains = method_ != kWithNeighbours && !nic_.profile.over_ip;
  // All before any closes, as they may share a queue. efa-direct 2.3 crashes in a close that finds
  // an error half read, and ofi_rxm goes on with a transfer over the connection that it has freed.
  for (Endpoint* endpoint : endpoints) {
    if (!drains || !endpoint->open()) continue;
    endpoint->domain_->pending -= DropCompletions(*endpoint->domain_);
  }
  for (Endpoint* endpoint : endpoints) {
    auto remains = std::make_shared<Remains>();
    if (method_ == kInBackground && !nic_.profile.closes_only_when_idle &&
        endpoint == endpoints.front()) {
      DiscardUnexpected(*endpoint, *remains);
    }
    endpoint->registrar_.ReleaseEndpoint();
    if (endpoint->open()) Dispose(*endpoint, std::move(remains), traffic);
  }
}

bool Closer::finished() const {
  return method_ != kOnThread || std::ranges::all_of(threads_, &ClosingThread::done);
}

void Closer::AwaitFinished() const {
  for (Backoff backoff; !finished();) backoff.Wait();
}

// Writes that are done at their source must be seen first, and a keeper may have polled little.
void Closer::ReadLastCompletions(Drain drain) const {
  for (int i = nic_.profile.confirms_delivery ? 1 : kDrainsForLastWrites; i != 0; --i) drain();
}

// efa frees a message that has no receive when its sender's address is removed, and again when the
// endpoint closes. There is none for as long as a wildcard receive stays posted.
void Closer::DiscardUnexpected(Endpoint& endpoint, Remains& remains) {
  const bool tagged = (endpoint.nic().info->caps & FI_TAGGED) != 0;
  fid_ep* own = endpoint.objects_.endpoint.get();
  // Half are of each kind, and some may match a message whose rest never comes.
  for (size_t matched = kDiscardsPerRound; matched > kDiscardsPerRound / 4;) {
    auto& contexts = remains.discards.emplace_back();
    for (size_t i = 0; i < contexts.size(); ++i) {
      if (tagged && i % 2 == 0) {
        fi_trecv(own, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 0, UINT64_MAX, &contexts[i]);
      } else {
        fi_recv(own, nullptr, 0, nullptr, FI_ADDR_UNSPEC, &contexts[i]);
      }
    }
    matched = DropCompletions(*endpoint.domain_);
  }
}

void Closer::Dispose(Endpoint& endpoint, std::shared_ptr<Remains> remains, Traffic traffic) {
  const Profile& profile = nic_.profile;
  const bool in_place = method_ == kAtOnce || method_ == kAfterItsSockets;
  if (in_place && !profile.keeps_addresses) return endpoint.objects_.endpoint.reset();
  if (profile.keeps_addresses) remains->peers = endpoint.addresses_.Indices();
  endpoint.addresses_.Detach();
  remains->objects = std::move(endpoint.objects_);
  if (in_place) return;
  remains->domain = std::move(endpoint.domain_);
  if (method_ == kWithNeighbours) return unpolled_.push_back(std::move(remains));
  if (profile.closes_only_when_idle) {
    // The provider's half of an emulated write is an operation too, though not one of ours.
    const bool emulating = traffic == Traffic::kInterrupted && (nic_.info->caps & FI_RMA) != 0 &&
                           remains->objects.EmulatesWrites();
    // It never frees a receive that has broken, and crashes on that as on one that is half filled.
    const DomainObjects& domain = *remains->domain;
    if (domain.pending != 0 || domain.receive_broken || emulating)
      return KeepOpen(std::move(remains));
  } else if (method_ == kInBackground) {
    // This makes efa drop their operations, which it would otherwise go on with while it closes.
    remains->RemovePeers();
  }
  std::erase_if(threads_, [](const ClosingThread& thread) { return thread.done(); });
  latest_start_ = Clock::now();
  threads_.emplace_back(std::move(remains));
}

// Its regions are closed and nothing polls it, so no byte moves through it.
void Closer::KeepOpen(std::shared_ptr<Remains> remains) {
  struct Kept {
    std::shared_ptr<Remains> remains;
    const Kept* earlier;
  };
  static constinit std::atomic<const Kept*> latest = nullptr;
  remains->RemovePeers();
  auto* kept = new Kept{std::move(remains), nullptr};
  kept->earlier = latest.exchange(kept);
  log_.Info(absl::StrCat("an endpoint on ", nic_.name,
                         " keeps its memory until the process ends: "
                         "libfabric before 2.2 cannot close one with transfers under way"));
}

}  // namespace weft::fabric
