#include "protocols/onesided/transport.h"

#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/memory/memory.h"
#include "core/random.h"
#include "protocols/onesided/engine.h"

namespace weft::onesided {
namespace {

absl::Status Closed() { return absl::CancelledError("the transport has been closed"); }

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> Transport::Open(std::shared_ptr<Node> node,
                                                           const Options& options) {
  if (!node->serves_one_sided()) {
    return absl::FailedPreconditionError("this node's NICs were opened for sendrecv alone");
  }
  // Odd, so that it cannot equal another worker's key, which is an address.
  const Owner owner{.key = RandomWord() | 1, .retires = true};
  WEFT_ASSIGN_OR_RETURN(
      auto station,
      node->OpenStation(owner, {options.traffic_class}, options.device,
                        Engine::Spec(node->outfit().inventory.profile(), options.fragments)));
  auto& engine = static_cast<Engine&>(station->protocol());
  auto transport =
      absl::WrapUnique(new Transport(std::move(node), owner, station, engine, options));
  station->Run([&] {
    engine.workspace().watches_peers = options.on_peer_lost.run != nullptr;
    engine.workspace().on_peer_lost = options.on_peer_lost;
    station->handshake().Stand(transport->card_);
  });
  return transport;
}

Transport::Transport(std::shared_ptr<Node> node, Owner owner, std::shared_ptr<Station> station,
                     Engine& engine, const Options& options)
    : node_(std::move(node)),
      owner_(owner),
      station_(std::move(station)),
      engine_(engine),
      fragments_(engine.fragments()),
      most_operations_(options.most_operations),
      needs_local_regions_(engine.workspace()
                               .facilities.rails.front()
                               ->data()
                               .registrar()
                               .local_access_needs_registration()) {}

Transport::~Transport() { Close(); }

void Transport::Close() {
  if (!closed_) station_->Linger([this] { return engine_.busy(); });
  Shut();
}

void Transport::Abort() {
  station_->patience()->NoteAbort();
  Shut();
}

void Transport::Shut() {
  if (closed_.exchange(true)) return;
  node_->Retire(owner_);
  if (auto bag = station_->Run([this] { return engine_.CollectMail(); })) bag->DeliverNotices();
}

const std::string& Transport::device_name() const {
  return engine_.workspace().facilities.device_name;
}

bool Transport::atomics_agree_with_cpu() const { return !engine_.regions().native_atomics(); }

absl::StatusOr<std::vector<Peer*>> Transport::AddPeers(std::span<const Card> cards) {
  if (closed_) return Closed();
  const fabric::Profile& profile = node_->outfit().inventory.profile();
  const link::Dialect dialect = Engine::Spec(profile).dialect;
  std::vector<link::Handle> handles;
  handles.reserve(cards.size());
  for (const Card& card : cards) {
    absl::StatusOr<link::Handle> handle = link::DecodeHandle(card);
    absl::Status fit = handle.status();
    if (fit.ok() && handle->dialect.protocol != dialect.protocol) {
      fit = absl::InvalidArgumentError("it is the handle of a listener for messages");
    }
    if (fit.ok()) fit = link::CheckProvider(*handle, dialect, profile.provider);
    if (!fit.ok()) return Annotate(absl::StrCat("card ", handles.size()), fit);
    handles.push_back(*std::move(handle));
  }
  std::vector<Peer*> peers;
  peers.reserve(handles.size());
  station_->Run([&] {
    for (const link::Handle& handle : handles) peers.push_back(&engine_.AddPeer(handle));
  });
  return peers;
}

void Transport::RemovePeer(Peer* peer) {
  station_->Run([&] { engine_.RemovePeer(peer); });
}

absl::Status Transport::SetHandler(Tag tag, Handler handler) {
  if (tag >= kTags) return absl::InvalidArgumentError("tags go from 0 to 254");
  handlers_[tag] = handler;
  return absl::OkStatus();
}

size_t Transport::Progress() {
  std::unique_ptr<Mailbag> bag = station_->PollAndRun([this] { return engine_.CollectMail(); });
  return bag == nullptr ? 0 : Deliver(std::move(bag));
}

// Out of line, so that an idle poll does not pay for it.
[[gnu::noinline]] size_t Transport::Deliver(std::unique_ptr<Mailbag> bag) {
  size_t count = bag->DeliverMessages(handlers_, node_->log());
  count += bag->DeliverNotices();
  station_->Run([&] { engine_.GiveBack(std::move(bag)); });
  return count;
}

void Transport::Push() {
  station_->Run([this] { engine_.Push(); });
}

absl::Status Transport::WhyNoFragment(size_t size) const {
  return closed_ ? Closed() : fragments_.FailureFor(size);
}

absl::StatusOr<Region*> Transport::Register(std::span<std::byte> bytes, unsigned rights,
                                            const std::optional<GpuMemory>& on_gpu) {
  if (closed_) return Closed();
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  if (!bytes.empty() && (start == 0 || start + bytes.size() < start)) {
    return absl::InvalidArgumentError("the range is at a null address, or wraps around");
  }
  std::optional<fabric::OnGpu> gpu;
  if (on_gpu && !bytes.empty()) {
    WEFT_ASSIGN_OR_RETURN(const int ordinal, station_->GpuOf(bytes.data()));
    gpu = {ordinal, on_gpu->dma_buf};
    if ((rights & kRemoteAtomic) != 0 && !no_gpu_atomics().ok()) {
      return absl::UnimplementedError(
          absl::StrCat("GPU memory takes no atomics: ", no_gpu_atomics().message()));
    }
  }
  Regions& regions = engine_.regions();
  WEFT_ASSIGN_OR_RETURN(auto region, regions.Make(bytes, static_cast<Rights>(rights & kAllRights),
                                                  gpu, node_->outfit().gdrcopy.get()));
  return station_->Run([&] { return &regions.Add(std::move(region)); });
}

absl::Status Transport::Deregister(Region* region) {
  WEFT_ASSIGN_OR_RETURN(auto owned,
                        station_->Run([&] { return engine_.regions().Remove(region); }));
  return Regions::Unmake(std::move(owned));
}

absl::Status Transport::Flush(Peer* peer) {
  Workspace& workspace = engine_.workspace();
  PendingFlush flush;
  Initiator* initiator = nullptr;
  bool waiting = station_->Run([&] {
    if (peer != nullptr && peer->connection == nullptr) return false;
    if (peer != nullptr) initiator = &peer->connection->initiator();
    flush = {initiator, workspace.next_serial,
             peer != nullptr ? initiator->unfinished() : workspace.ops.size()};
    workspace.flushes.push_back(&flush);
    return flush.left != 0;
  });
  const absl::Cleanup unlist = [&] {
    station_->Run([&] { std::erase(workspace.flushes, &flush); });
  };
  // Never sleeps, since a software provider moves data only while it is polled.
  for (Backoff backoff; waiting;) {
    waiting = station_->PollAndRun([&flush] { return flush.left != 0; });
    if (waiting) backoff.sleeping() ? std::this_thread::yield() : backoff.Wait();
  }
  return station_->Run([&] {
    if (peer == nullptr) return engine_.TakeFailure();
    return initiator != nullptr ? initiator->TakeFailure() : absl::OkStatus();
  });
}

absl::Status Transport::FlushToGpu(const Region& region) {
  if (!region.on_gpu()) return absl::OkStatus();
  if ((region.key.rights & kRemoteRead) == 0) {
    return absl::PermissionDeniedError("a flush reads the region, which needs kRemoteRead");
  }
  return station_->FlushNow({region.bytes, 0, region.registration.get()});
}

}  // namespace weft::onesided
