// Sends the one-sided layer's records to a transport that has its own operations in flight.

#include <algorithm>
#include <array>
#include <deque>

#include "core/check.h"
#include "core/env_injector.h"
#include "protocols/onesided/wire.h"
#include "runtime/transport.h"
#include "tests/fuzz/raw_control_plane.h"

namespace weft::fuzz {
namespace {

using control::RecordType;
using onesided::Rkey;

constexpr control::ConnId kOwnConnId{7};
constexpr size_t kSlot = 64;
// One region of kSlot bytes per entry. The gaps between the regions are not registered.
constexpr std::array<onesided::AccessFlags, 4> kAccessFlags = {
    onesided::kRemoteWrite | onesided::kRemoteAtomic, onesided::kRemoteRead, onesided::kRemoteWrite,
    onesided::kRemoteAtomic};
// Fills the memory that no peer may read. The only readable region holds zeroes.
constexpr std::byte kSecret{0xee};

std::unique_ptr<onesided::Transport> OpenTransport(size_t rails) {
  static Log log;
  static EnvInjector injector(log);
  const std::shared_ptr<Runtime> runtime =
      Runtime::CreateForOneSided(EnvInjector::UserEnvironment(), injector, log).value();
  const int device = rails == 1 ? 0 : runtime->devices().Fuse(std::array{0, 1}).value();
  auto transport = onesided::Transport::Open(runtime, {.device = device}).value();
  // Stops the progress thread, so that the transport makes progress only when it is called.
  runtime->PrepareForExit();
  return transport;
}

class OnesidedFuzzCase : NonMovable {
 public:
  explicit OnesidedFuzzCase(Input& input);
  void Run();

 private:
  void RunRound();
  void OnRecord(const control::Record& record);
  void PostOperation();
  void ForgeRecord();
  onesided::WireRemoteAddr AnyRemoteAddr();
  std::span<std::byte> SlotOf(size_t region) {
    return std::span(memory_).subspan((2 * region + 1) * kSlot, kSlot);
  }

  Input& input_;
  FuzzEnv env_{input_};
  alignas(8) std::array<std::byte, (2 * kAccessFlags.size() + 1) * kSlot> memory_{};
  std::array<std::byte, kSlot> local_{};
  // How many times each accepted operation has run its callback.
  std::deque<int> callback_counts_;
  const std::unique_ptr<onesided::Transport> transport_ = OpenTransport(env_.rails());
  const control::ConnectHandle handle_ =
      control::DecodeHandle(transport_->worker_address()).value();
  RawControlPlane control_{env_, handle_, {}};
  std::vector<Rkey> keys_;
  onesided::Peer* peer_ = nullptr;
  // The key of a region that the raw peer pretends to have.
  Rkey own_key_{};
  uint32_t requests_seen_ = 0;
  uint32_t requests_acked_ = 0;
};

OnesidedFuzzCase::OnesidedFuzzCase(Input& input) : input_(input) {
  memory_.fill(kSecret);
  for (size_t i = 0; i < kAccessFlags.size(); ++i) {
    if ((kAccessFlags[i] & onesided::kRemoteRead) != 0) std::ranges::fill(SlotOf(i), std::byte{});
    keys_.push_back(transport_->Register(SlotOf(i), kAccessFlags[i]).value()->rkey);
  }
  const auto read = [](void*, onesided::Peer*, onesided::Tag, std::span<std::byte> message) {
    Check(message.size() <= onesided::kMaxAmSize, "no message is beyond the limit");
    std::ranges::fill(message, std::byte{});
  };
  Check(transport_->SetHandler(0, {read}).ok(), "0 is a tag");

  Input honest;
  control::ConnectHandle own = control_.HandleFor(kOwnConnId, honest);
  own.params = handle_.params;
  onesided::WorkerAddress own_address{};
  control::EncodeHandle(own, own_address);
  peer_ = transport_->AddPeers({&own_address, 1}).value().front();
  own_key_ = keys_.front();
  own_key_.owner = own.worker_id;
  own_key_.address = 0;
  PostOperation();
  for (int round = 0; round < 40; ++round) RunRound();
  if (input.OneIn(16)) return;
  control_.Queue({RecordType::kConnect, handle_.conn_id, 0, BytesOf(handle_.params)});
}

void OnesidedFuzzCase::Run() {
  while (!input_.empty()) {
    input_.OneIn(4) ? PostOperation() : ForgeRecord();
    if (input_.OneIn(64)) transport_->RemovePeer(std::exchange(peer_, nullptr));
    if (input_.OneIn(64)) env_.Sleep(std::chrono::seconds(2));
    if (!input_.OneIn(4)) RunRound();
  }
  RunRound();
  transport_->Abort();
  Check(std::ranges::count(callback_counts_, 1) == std::ssize(callback_counts_),
        "each operation ends once");
  Check(std::ranges::count(SlotOf(1), std::byte{}) == kSlot, "a region for reads is unchanged");
  for (size_t gap = 0; gap <= kAccessFlags.size(); ++gap) {
    Check(std::ranges::count(std::span(memory_).subspan(2 * gap * kSlot, kSlot), kSecret) == kSlot,
          "no byte changes outside the regions");
  }
}

void OnesidedFuzzCase::RunRound() {
  control_.SendPending();
  transport_->Progress();
  control_.Poll([this](const control::Record& record) { OnRecord(record); });
}

void OnesidedFuzzCase::OnRecord(const control::Record& record) {
  if (record.type == RecordType::kConnect) control_.Queue({RecordType::kAccept, kOwnConnId});
  if (record.type >= RecordType::kPut && record.type <= RecordType::kAtomic) ++requests_seen_;
  // A shorter reply may carry an atomic's old value.
  if (record.type == RecordType::kRmaReply && record.body.size() > sizeof(uint64_t)) {
    Check(std::ranges::count(record.body, std::byte{}) == std::ssize(record.body),
          "no secret is read");
  }
}

void OnesidedFuzzCase::PostOperation() {
  if (peer_ == nullptr) return;
  const auto count = [](const onesided::Callback::Args& report) {
    ++*static_cast<int*>(report.opaque[0]);
  };
  const onesided::Callback done{count, {&callback_counts_.emplace_back()}};
  const onesided::Remote remote{own_key_, 0};
  const onesided::Local local{std::span(local_).first(8)};
  absl::StatusOr<onesided::Outcome> outcome;
  switch (input_.Below(5)) {
    case 0:
      outcome = transport_->PostAtomic(*peer_, remote, {}, local, done);
      break;
    case 1:
      outcome = transport_->Put(*peer_, local, remote, {remote, 1, input_.OneIn(2)}, done);
      break;
    case 2:
      outcome = transport_->Put(*peer_, local, remote, done);
      break;
    case 3:
      outcome = transport_->Get(*peer_, local, remote, done);
      break;
    default:
      outcome = transport_->Send(*peer_, 0, transport_->Allocate(input_.Size() * kSlot), done);
  }
  if (!outcome.ok() || *outcome != onesided::Outcome::kQueued) callback_counts_.pop_back();
}

onesided::WireRemoteAddr OnesidedFuzzCase::AnyRemoteAddr() {
  const Rkey& key = input_.Pick(keys_);
  const uint64_t offset =
      input_.OneIn(16) ? input_.Any<uint64_t>() : input_.Near(8 * input_.Below(9));
  const auto id = static_cast<uint64_t>(key.region);
  const uint64_t near = (id & ~uint64_t{UINT32_MAX}) | input_.Near(static_cast<uint32_t>(id));
  return {onesided::RegionId{near}, key.address + offset};
}

void OnesidedFuzzCase::ForgeRecord() {
  using enum RecordType;
  static constexpr std::array kTypes = {kPut,    kPutAndSignal, kGet,       kAtomic,    kAm,
                                        kRmaAck, kRmaReply,     kRkeyQuery, kRkeyReply, kAmCredit};
  const RecordType type = input_.Pick(kTypes);
  const uint32_t size = input_.Near(input_.OneIn(2) ? kSlot : 8) % kMaxSize;
  uint64_t conn_id_field = type == kRmaReply ? input_.Near(0) : size;
  Bytes body;
  if (type == kPut || type == kPutAndSignal || type == kGet) Append(body, AnyRemoteAddr());
  if (type == kPutAndSignal) Append(body, AnyRemoteAddr());
  if (type == kRkeyQuery) conn_id_field = static_cast<uint64_t>(AnyRemoteAddr().region);
  if (type == kRkeyReply && !input_.OneIn(4)) Append(body, own_key_);
  if (type == kAm) {
    conn_id_field = std::bit_cast<uint64_t>(onesided::AmHeader{input_.Near(0), input_.Near(size)});
  }
  if (type == kAtomic) {
    Append(body, onesided::AtomicRequest{
                     AnyRemoteAddr(), input_.Byte(), input_.Byte(),
                     std::bit_cast<onesided::Atomic::Kind>(static_cast<uint8_t>(input_.Below(4))),
                     static_cast<uint8_t>(input_.Near(4U << input_.Below(2))), input_.Byte()});
  }
  if (type == kPut || type == kPutAndSignal || type == kAm || type == kRmaReply) {
    std::ranges::copy(Pattern(input_.Byte(), size), std::back_inserter(body));
  }
  if (type == kRmaAck && requests_acked_ != requests_seen_) ++requests_acked_;
  input_.Corrupt(body, control::MaxBodySize(control::kMinPacketSize));
  control_.Queue({type, control::ConnId{conn_id_field}, input_.Near(requests_acked_), body});
  if (type == kRmaReply) ++requests_acked_;
}

}  // namespace
}  // namespace weft::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  weft::fuzz::Input input(std::as_bytes(std::span(data, size)));
  weft::fuzz::OnesidedFuzzCase fuzz_case(input);
  fuzz_case.Run();
  return 0;
}
