#include "tests/fuzz/raw_control_plane.h"

#include <algorithm>
#include <utility>

#include "protocols/control/prober.h"

namespace weft::fuzz {
namespace {

using control::PacketHeader;
using control::PacketKind;

}  // namespace

RawControlPlane::RawControlPlane(FuzzEnv& env, control::ConnectHandle worker_handle,
                                 control::WorkerId honest_id)
    : env_(env),
      worker_handle_(std::move(worker_handle)),
      honest_id_(honest_id),
      endpoint_(env.OpenRail()),
      rails_(env.rails()) {}

control::ConnectHandle RawControlPlane::HandleFor(control::ConnId conn_id, Input& input) {
  control::ConnectHandle handle{.params = env_.protocol_params(),
                                .provider = std::string(env_.provider()),
                                .worker_id = input.OneIn(32) ? worker_handle_.worker_id : id_,
                                .conn_id = conn_id};
  if (input.OneIn(32)) handle.params = input.Any<control::ProtocolParams>();
  const size_t rails = input.OneIn(4) ? 1 + input.Below(control::kMaxRails) : rails_;
  while (handle.addresses.size() < rails) handle.addresses.push_back(ClaimedAddress(input));
  return handle;
}

void RawControlPlane::SendHelloPacket(PacketKind kind, Input& input) {
  SendHelloPacket(kind, static_cast<uint8_t>(input.Below(env_.rails())), input);
}

void RawControlPlane::Restart(Input& input) {
  id_ = control::WorkerId{1 + input.Below(3)};
  rails_ = 1 + input.Below(control::kMaxRails);
  channel_ = std::make_unique<control::ReliableChannel>(pool_);
}

void RawControlPlane::SendPacket(Input& input) {
  const control::ReliableChannel::Packet content = channel_->NextPacket();
  const auto rail = static_cast<uint8_t>(input.OneIn(8) ? env_.rails() - 1 : 0);
  PacketHeader header = HeaderFor(PacketKind::kRecords, rail, input);
  header.sequence = control::PacketSeq(
      input.Near(content.sequence.value() + (input.OneIn(4) ? input.Below(3) : 0)));
  header.acknowledged = control::PacketSeq(input.Near(content.acknowledged.value()));
  Bytes packet;
  Append(packet, header);
  packet.insert(packet.end(), content.records.begin(), content.records.end());
  // An unmarked packet is sent again, as a duplicate or as an intact copy of a corrupted one.
  if (!input.OneIn(2)) channel_->MarkSent(content);
  Send(rail, std::move(packet), input);
}

void RawControlPlane::SendPending() {
  Input honest;
  while (channel_->packet_due()) SendPacket(honest);
}

void RawControlPlane::Poll(absl::FunctionRef<void(const control::Record&)> deliver) {
  for (const Bytes& packet : endpoint_.Poll()) {
    std::span<const std::byte> body = packet;
    const auto header = ReadPod<PacketHeader>(body);
    if (!header || header->to != id_) continue;
    if (header->kind == PacketKind::kHello) hello_round_ = header->sequence;
    if (header->kind == PacketKind::kRecords) {
      std::ignore = channel_->Receive({header->sequence, header->acknowledged, body}, deliver);
    } else if (const auto hello = control::HelloMessage::Parse(*header, body)) {
      data_address_ = hello->rails.front().data.view();
      if (header->kind != PacketKind::kHello || !answers_hellos_) continue;
      Input honest;
      SendHelloPacket(PacketKind::kHelloAck, header->from_rail, honest);
    }
  }
}

void RawControlPlane::SendHelloPacket(PacketKind kind, uint8_t rail, Input& input) {
  const auto rails =
      static_cast<uint32_t>(input.OneIn(8) ? input.Below(control::kMaxRails + 2) : rails_);
  Bytes packet;
  Append(packet, HeaderFor(kind, rail, input));
  Append(packet,
         control::HelloBody{decltype(control::HelloBody::host)::From("raw"), 1,
                            input.Near(control::kMinPacketSize), static_cast<uint8_t>(rails),
                            input.OneIn(8), static_cast<uint16_t>(input.Near(0))});
  for (uint32_t i = 0; i < rails; ++i) {
    Append(packet, control::RailAddresses{control::WireAddress::From(ClaimedAddress(input)),
                                          control::WireAddress::From(ClaimedAddress(input)),
                                          control::Epoch{input.Near(0)}});
  }
  Send(rail, std::move(packet), input);
}

PacketHeader RawControlPlane::HeaderFor(PacketKind kind, uint8_t rail, Input& input) const {
  const size_t from_rail = input.OneIn(4) ? input.Below(rails_ + 1) : rail % rails_;
  return {.magic = control::kMagic,
          .version = control::kWireVersion,
          .kind = kind,
          .from_rail = static_cast<uint8_t>(from_rail),
          .from = input.OneIn(32) ? worker_handle_.worker_id : id_,
          .to = worker_handle_.worker_id,
          .sequence = hello_round_};
}

std::string RawControlPlane::ClaimedAddress(Input& input) {
  std::string address = endpoint_.address();
  if (!input.OneIn(8)) return address;
  if (input.OneIn(4)) return input.Pick(worker_handle_.addresses);
  if (input.OneIn(4)) address.resize(1 + input.Below(fabric::Address::kMaxSize));
  // The simulator has the NIC and the endpoint in the first eight bytes.
  address[input.Below(std::min<size_t>(8, address.size()))] = input.Any<char>();
  return address;
}

void RawControlPlane::Send(uint8_t rail, Bytes packet, Input& input) {
  input.Corrupt(packet, RawEndpoint::kMaxPacketSize);
  std::span<const std::byte> bytes = packet;
  if (const auto header = ReadPod<PacketHeader>(bytes); header && header->from == honest_id_)
    return;
  endpoint_.Send(worker_handle_.addresses.at(rail), packet);
}

}  // namespace weft::fuzz
