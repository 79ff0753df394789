#pragma once

#include <memory>
#include <string>

#include "protocols/link/channel.h"
#include "protocols/link/handle.h"
#include "tests/fuzz/raw_port.h"
#include "tests/fuzz/stage.h"

namespace weft::fuzz {

// The raw peer's link to the station under test. It knows what each packet and greeting should be,
// and departs from that as an Input says. All of the rails that it claims are one endpoint.
class RawLink : Pinned {
 public:
  // `station` is any handle of the station under test. Ids are the only proof of who sent a
  // packet, so the link never uses that of the `bystander`.
  RawLink(Stage& stage, link::Handle station, link::EndpointId bystander);

  RawPort& port() { return port_; }
  size_t rails() const { return rails_; }
  // The station's, on its first rail. Empty until it has greeted us.
  const std::string& data_address() const { return data_address_; }

  std::string ClaimedAddress(Input& input);
  link::Handle HandleFor(link::Token token, Input& input);
  void Greet(link::PacketKind kind, Input& input);
  void AnswerHellos(bool answer) { answers_hellos_ = answer; }
  // Forgets all packets, and goes on under the same id or another.
  void Restart(Input& input);

  void Queue(const link::Record& record) { channel_->Queue(record); }
  // Sends the next packet, whether or not one is due.
  void SendPacket(Input& input);
  void Flush();
  void Poll(absl::FunctionRef<void(const link::Record&)> deliver);

 private:
  void Greet(link::PacketKind kind, uint8_t rail, Input& input);
  link::PacketHeader HeaderFor(link::PacketKind kind, uint8_t rail, Input& input) const;
  void Send(uint8_t rail, Bytes packet, Input& input);

  Stage& stage_;
  const link::Handle station_;
  const link::EndpointId bystander_;
  RawPort port_;
  link::EndpointId id_{1};
  size_t rails_;
  bool answers_hellos_ = true;
  // Of the latest Hello.
  uint32_t round_ = 0;
  std::string data_address_;
  link::BufferStock stock_;
  std::unique_ptr<link::Channel> channel_ = std::make_unique<link::Channel>(stock_);
};

}  // namespace weft::fuzz
