#include <bit>

#include "cli/perf/carriers.h"
#include "protocols/onesided/transport.h"

namespace weft::perf {
namespace {

class LayerCarrier final : public Carrier {
 public:
  LayerCarrier(std::unique_ptr<onesided::Transport> transport, User& user)
      : user_(user), transport_(std::move(transport)) {}
  // Closes first, so that pending callbacks run while all members are still alive.
  ~LayerCarrier() override { transport_->Close(); }

  absl::Status Meet(driver::Line& line, std::span<std::byte> memory) {
    WEFT_RETURN_IF_ERROR(transport_->SetHandler(kTag, {OnMessage, &user_}));
    WEFT_ASSIGN_OR_RETURN(region_, transport_->Register(memory, onesided::kAllRights));
    WEFT_RETURN_IF_ERROR(line.Write(transport_->card()));
    WEFT_RETURN_IF_ERROR(line.Write(region_->key));
    WEFT_ASSIGN_OR_RETURN(const auto card, line.Read<onesided::Card>());
    WEFT_ASSIGN_OR_RETURN(key_, line.Read<onesided::Key>());
    WEFT_ASSIGN_OR_RETURN(const auto peers, transport_->AddPeers({&card, 1}));
    peer_ = peers.front();
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Put(const Transfer& transfer) override {
    return Taken(transport_->Put(*peer_, {transfer.local, region_}, At(transfer.remote_offset),
                                 CallbackFor(transfer)));
  }
  absl::StatusOr<bool> PutAndSignal(const Transfer& transfer) override {
    return Taken(transport_->Put(*peer_, {transfer.local, region_}, At(transfer.remote_offset),
                                 onesided::Signal{At(0)}, CallbackFor(transfer)));
  }
  absl::StatusOr<bool> Get(const Transfer& transfer) override {
    return Taken(transport_->Get(*peer_, {transfer.local, region_}, At(transfer.remote_offset),
                                 CallbackFor(transfer)));
  }
  absl::StatusOr<bool> FetchAdd(const Transfer& transfer) override {
    return Taken(transport_->Apply(*peer_, At(0), {.operand = 1}, {transfer.local, region_},
                                   CallbackFor(transfer)));
  }
  absl::StatusOr<bool> Send(const Transfer& transfer) override {
    const bool eager = transfer.local.size() <= onesided::kEagerLimit;
    absl::StatusOr<bool> copied = eager ? SendShort(transfer.local) : SendLong(transfer.local);
    if (copied.value_or(false)) user_.OnDone(transfer.slot);
    return copied;
  }
  absl::StatusOr<bool> SendShort(std::span<const std::byte> message) override {
    return Taken(transport_->SendImmediate(*peer_, kTag, {}, message));
  }

  absl::Status Poll() override {
    transport_->Progress();
    return failure_;
  }

 private:
  static constexpr onesided::Tag kTag = 0;

  static absl::StatusOr<bool> Taken(const absl::StatusOr<onesided::Outcome>& outcome) {
    if (!outcome.ok()) return outcome.status();
    return *outcome != onesided::Outcome::kBusy;
  }
  static void OnMessage(void* user, onesided::Peer*, onesided::Tag, std::span<std::byte> message) {
    static_cast<User*>(user)->OnMessage(message);
  }
  static void OnOver(const onesided::Callback::Report& report) {
    auto& self = *static_cast<LayerCarrier*>(report.opaque[0]);
    if (!report.status.ok()) return self.failure_.Update(report.status);
    self.user_.OnDone(std::bit_cast<size_t>(report.opaque[1]));
  }

  absl::StatusOr<bool> SendLong(std::span<const std::byte> message) {
    onesided::Fragment fragment = transport_->Prepare(0, message);
    if (fragment) return Taken(transport_->Send(*peer_, kTag, std::move(fragment)));
    WEFT_RETURN_IF_ERROR(transport_->WhyNoFragment(message.size()));
    return false;
  }
  onesided::Remote At(size_t offset) const { return {key_, key_.address + offset}; }
  onesided::Callback CallbackFor(const Transfer& transfer) {
    return {OnOver, {this, std::bit_cast<void*>(transfer.slot)}};
  }

  User& user_;
  const std::unique_ptr<onesided::Transport> transport_;
  onesided::Region* region_ = nullptr;
  onesided::Peer* peer_ = nullptr;
  onesided::Key key_{};
  absl::Status failure_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Carrier>> OpenLayerCarrier(std::shared_ptr<Node> node, int device,
                                                          driver::Line& line,
                                                          const Carrier::Plan& plan) {
  WEFT_ASSIGN_OR_RETURN(auto transport,
                        onesided::Transport::Open(std::move(node), {.device = device}));
  auto carrier = std::make_unique<LayerCarrier>(std::move(transport), plan.user);
  WEFT_RETURN_IF_ERROR(carrier->Meet(line, plan.memory));
  return carrier;
}

}  // namespace weft::perf
