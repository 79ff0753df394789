#include "tests/fuzz/raw_link.h"

#include <algorithm>
#include <utility>

#include "protocols/link/greeter.h"

namespace weft::fuzz {
namespace {

using link::PacketHeader;
using link::PacketKind;

}  // namespace

RawLink::RawLink(Stage& stage, link::Handle station, link::EndpointId bystander)
    : stage_(stage),
      station_(std::move(station)),
      bystander_(bystander),
      port_(stage.OpenRail()),
      rails_(stage.rails()) {}

link::Handle RawLink::HandleFor(link::Token token, Input& input) {
  link::Handle handle{.dialect = stage_.dialect(),
                      .provider = std::string(stage_.provider()),
                      .endpoint = input.OneIn(32) ? station_.endpoint : id_,
                      .token = token};
  if (input.OneIn(32)) handle.dialect = input.Any<link::Dialect>();
  const size_t rails = input.OneIn(4) ? 1 + input.Below(link::kMostRails) : rails_;
  while (handle.addresses.size() < rails) handle.addresses.push_back(ClaimedAddress(input));
  return handle;
}

void RawLink::Greet(PacketKind kind, Input& input) {
  Greet(kind, static_cast<uint8_t>(input.Below(stage_.rails())), input);
}

void RawLink::Restart(Input& input) {
  id_ = link::EndpointId{1 + input.Below(3)};
  rails_ = 1 + input.Below(link::kMostRails);
  channel_ = std::make_unique<link::Channel>(stock_);
}

void RawLink::SendPacket(Input& input) {
  const link::Channel::Packet content = channel_->NextPacket();
  const auto rail = static_cast<uint8_t>(input.OneIn(8) ? stage_.rails() - 1 : 0);
  PacketHeader header = HeaderFor(PacketKind::kRecords, rail, input);
  header.sequence = input.Near(content.sequence + (input.OneIn(4) ? input.Below(3) : 0));
  header.acknowledged = input.Near(content.acknowledged);
  Bytes packet;
  Append(packet, header);
  packet.insert(packet.end(), content.records.begin(), content.records.end());
  // An unmarked packet is sent again, as a duplicate or as an intact copy of a corrupted one.
  if (!input.OneIn(2)) channel_->MarkSent(content);
  Send(rail, std::move(packet), input);
}

void RawLink::Flush() {
  Input honest;
  while (channel_->packet_due()) SendPacket(honest);
}

void RawLink::Poll(absl::FunctionRef<void(const link::Record&)> deliver) {
  for (const Bytes& packet : port_.Poll()) {
    std::span<const std::byte> body = packet;
    const auto header = Consume<PacketHeader>(body);
    if (!header || header->to != id_) continue;
    if (header->kind == PacketKind::kHello) round_ = header->sequence;
    if (header->kind == PacketKind::kRecords) {
      std::ignore = channel_->Receive({header->sequence, header->acknowledged, body}, deliver);
    } else if (const auto greeting = link::Greeting::Parse(*header, body)) {
      data_address_ = greeting->rails.front().data.view();
      if (header->kind != PacketKind::kHello || !answers_hellos_) continue;
      Input honest;
      Greet(PacketKind::kWelcome, header->from_rail, honest);
    }
  }
}

void RawLink::Greet(PacketKind kind, uint8_t rail, Input& input) {
  const auto rails =
      static_cast<uint32_t>(input.OneIn(8) ? input.Below(link::kMostRails + 2) : rails_);
  Bytes packet;
  Append(packet, HeaderFor(kind, rail, input));
  Append(packet, link::Introduction{decltype(link::Introduction::host)::From("raw"), 1,
                                    input.Near(link::kSmallestPacket), static_cast<uint8_t>(rails),
                                    input.OneIn(8), static_cast<uint16_t>(input.Near(0))});
  for (uint32_t i = 0; i < rails; ++i) {
    Append(packet, link::RailIntroduction{link::WireAddress::From(ClaimedAddress(input)),
                                          link::WireAddress::From(ClaimedAddress(input)),
                                          link::Epoch{input.Near(0)}});
  }
  Send(rail, std::move(packet), input);
}

PacketHeader RawLink::HeaderFor(PacketKind kind, uint8_t rail, Input& input) const {
  const size_t from_rail = input.OneIn(4) ? input.Below(rails_ + 1) : rail % rails_;
  return {.magic = link::kMagic,
          .version = link::kWireVersions.newest,
          .kind = kind,
          .from_rail = static_cast<uint8_t>(from_rail),
          .from = input.OneIn(32) ? station_.endpoint : id_,
          .to = station_.endpoint,
          .sequence = round_};
}

std::string RawLink::ClaimedAddress(Input& input) {
  std::string address = port_.address();
  if (!input.OneIn(8)) return address;
  if (input.OneIn(4)) return input.Pick(station_.addresses);
  if (input.OneIn(4)) address.resize(1 + input.Below(fabric::Address::kLongest));
  // The simulator has the NIC and the endpoint in the first eight bytes.
  address[input.Below(std::min<size_t>(8, address.size()))] = input.Any<char>();
  return address;
}

void RawLink::Send(uint8_t rail, Bytes packet, Input& input) {
  input.Damage(packet, RawPort::kLongest);
  std::span<const std::byte> bytes = packet;
  if (const auto header = Consume<PacketHeader>(bytes); header && header->from == bystander_)
    return;
  port_.Send(station_.addresses.at(rail), packet);
}

}  // namespace weft::fuzz
