// Sends the one-sided layer's records to a transport that has its own operations in flight.

#include <algorithm>
#include <array>
#include <deque>

#include "core/check.h"
#include "core/publisher.h"
#include "protocols/onesided/transport.h"
#include "protocols/onesided/wire.h"
#include "tests/fuzz/raw_link.h"

namespace weft::fuzz {
namespace {

using link::RecordType;
using onesided::Key;

constexpr link::Token kOwnToken{7};
constexpr size_t kSlot = 64;
// One region of kSlot bytes per entry. The gaps between the regions are not registered.
constexpr std::array<onesided::Rights, 4> kRights = {
    onesided::kRemoteWrite | onesided::kRemoteAtomic, onesided::kRemoteRead, onesided::kRemoteWrite,
    onesided::kRemoteAtomic};
// Fills the memory that no peer may read. The only readable region holds zeroes.
constexpr std::byte kSecret{0xee};

std::unique_ptr<onesided::Transport> OpenTransport(size_t rails) {
  static Log log;
  static Publisher publisher(log);
  const std::shared_ptr<Node> node =
      Node::CreateForOneSided(Publisher::UsersEnvironment(), publisher, log).value();
  const int device = rails == 1 ? 0 : node->devices().Fuse(std::array{0, 1}).value();
  auto transport = onesided::Transport::Open(node, {.device = device}).value();
  // Stops the progress thread, so that the transport makes progress only when it is called.
  node->PrepareForExit();
  return transport;
}

class Siege : Pinned {
 public:
  explicit Siege(Input& input);
  void Play();

 private:
  void Round();
  void Hear(const link::Record& record);
  void Operate();
  void Forge();
  onesided::Spot AnySpot();
  std::span<std::byte> SlotOf(size_t region) {
    return std::span(memory_).subspan((2 * region + 1) * kSlot, kSlot);
  }

  Input& input_;
  Stage stage_{input_};
  alignas(8) std::array<std::byte, (2 * kRights.size() + 1) * kSlot> memory_{};
  std::array<std::byte, kSlot> local_{};
  // How many times each accepted operation has run its callback.
  std::deque<int> endings_;
  const std::unique_ptr<onesided::Transport> transport_ = OpenTransport(stage_.rails());
  const link::Handle handle_ = link::DecodeHandle(transport_->card()).value();
  RawLink link_{stage_, handle_, {}};
  std::vector<Key> keys_;
  onesided::Peer* peer_ = nullptr;
  // The key of a region that the raw peer pretends to have.
  Key own_key_{};
  uint32_t asked_ = 0;
  uint32_t served_ = 0;
};

Siege::Siege(Input& input) : input_(input) {
  memory_.fill(kSecret);
  for (size_t i = 0; i < kRights.size(); ++i) {
    if ((kRights[i] & onesided::kRemoteRead) != 0) std::ranges::fill(SlotOf(i), std::byte{});
    keys_.push_back(transport_->Register(SlotOf(i), kRights[i]).value()->key);
  }
  const auto read = [](void*, onesided::Peer*, onesided::Tag, std::span<std::byte> message) {
    Check(message.size() <= onesided::kLargestSend, "no message is beyond the limit");
    std::ranges::fill(message, std::byte{});
  };
  Check(transport_->SetHandler(0, {read}).ok(), "0 is a tag");

  Input honest;
  link::Handle own = link_.HandleFor(kOwnToken, honest);
  own.dialect = handle_.dialect;
  onesided::Card card{};
  link::EncodeHandle(own, card);
  peer_ = transport_->AddPeers({&card, 1}).value().front();
  own_key_ = keys_.front();
  own_key_.owner = own.endpoint;
  own_key_.address = 0;
  Operate();
  for (int round = 0; round < 40; ++round) Round();
  if (input.OneIn(16)) return;
  link_.Queue({RecordType::kConnect, handle_.token, 0, BytesOf(handle_.dialect)});
}

void Siege::Play() {
  while (!input_.empty()) {
    input_.OneIn(4) ? Operate() : Forge();
    if (input_.OneIn(64)) transport_->RemovePeer(std::exchange(peer_, nullptr));
    if (input_.OneIn(64)) stage_.Sleep(std::chrono::seconds(2));
    if (!input_.OneIn(4)) Round();
  }
  Round();
  transport_->Abort();
  Check(std::ranges::count(endings_, 1) == std::ssize(endings_), "each operation ends once");
  Check(std::ranges::count(SlotOf(1), std::byte{}) == kSlot, "a region for reads is unchanged");
  for (size_t gap = 0; gap <= kRights.size(); ++gap) {
    Check(std::ranges::count(std::span(memory_).subspan(2 * gap * kSlot, kSlot), kSecret) == kSlot,
          "no byte changes outside the regions");
  }
}

void Siege::Round() {
  link_.Flush();
  transport_->Progress();
  link_.Poll([this](const link::Record& record) { Hear(record); });
}

void Siege::Hear(const link::Record& record) {
  if (record.type == RecordType::kConnect) link_.Queue({RecordType::kAccept, kOwnToken});
  if (record.type >= RecordType::kPut && record.type <= RecordType::kAtomic) ++asked_;
  // A shorter reply may carry an atomic's old value.
  if (record.type == RecordType::kResult && record.body.size() > sizeof(uint64_t)) {
    Check(std::ranges::count(record.body, std::byte{}) == std::ssize(record.body),
          "no secret is read");
  }
}

void Siege::Operate() {
  if (peer_ == nullptr) return;
  const auto count = [](const onesided::Callback::Report& report) {
    ++*static_cast<int*>(report.opaque[0]);
  };
  const onesided::Callback done{count, {&endings_.emplace_back()}};
  const onesided::Remote remote{own_key_, 0};
  const onesided::Local local{std::span(local_).first(8)};
  absl::StatusOr<onesided::Outcome> outcome;
  switch (input_.Below(5)) {
    case 0:
      outcome = transport_->Apply(*peer_, remote, {}, local, done);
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
  if (!outcome.ok() || *outcome != onesided::Outcome::kQueued) endings_.pop_back();
}

onesided::Spot Siege::AnySpot() {
  const Key& key = input_.Pick(keys_);
  const uint64_t offset =
      input_.OneIn(16) ? input_.Any<uint64_t>() : input_.Near(8 * input_.Below(9));
  const auto id = static_cast<uint64_t>(key.region);
  const uint64_t near = (id & ~uint64_t{UINT32_MAX}) | input_.Near(static_cast<uint32_t>(id));
  return {onesided::RegionId{near}, key.address + offset};
}

void Siege::Forge() {
  using enum RecordType;
  static constexpr std::array kTypes = {kPut,    kPutAndSignal, kGet,      kAtomic, kMessage,
                                        kServed, kResult,       kKeyQuery, kKey,    kMessageCredit};
  const RecordType type = input_.Pick(kTypes);
  const uint32_t size = input_.Near(input_.OneIn(2) ? kSlot : 8) % kLargestSize;
  uint64_t token = type == kResult ? input_.Near(0) : size;
  Bytes body;
  if (type == kPut || type == kPutAndSignal || type == kGet) Append(body, AnySpot());
  if (type == kPutAndSignal) Append(body, AnySpot());
  if (type == kKeyQuery) token = static_cast<uint64_t>(AnySpot().region);
  if (type == kKey && !input_.OneIn(4)) Append(body, own_key_);
  if (type == kMessage) {
    token = std::bit_cast<uint64_t>(onesided::MessageLabel{input_.Near(0), input_.Near(size)});
  }
  if (type == kAtomic) {
    Append(body, onesided::AtomicRequest{
                     AnySpot(), input_.Byte(), input_.Byte(),
                     std::bit_cast<onesided::Atomic::Kind>(static_cast<uint8_t>(input_.Below(4))),
                     static_cast<uint8_t>(input_.Near(4U << input_.Below(2))), input_.Byte()});
  }
  if (type == kPut || type == kPutAndSignal || type == kMessage || type == kResult) {
    std::ranges::copy(Pattern(input_.Byte(), size), std::back_inserter(body));
  }
  if (type == kServed && served_ != asked_) ++served_;
  input_.Damage(body, link::LargestBodyIn(link::kSmallestPacket));
  link_.Queue({type, link::Token{token}, input_.Near(served_), body});
  if (type == kResult) ++served_;
}

}  // namespace
}  // namespace weft::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  weft::fuzz::Input input(std::as_bytes(std::span(data, size)));
  weft::fuzz::Siege siege(input);
  siege.Play();
  return 0;
}
