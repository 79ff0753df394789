#pragma once

#include <memory>
#include <string>

#include "protocols/link/channel.h"
#include "protocols/link/handle.h"
#include "tests/fuzz/raw_port.h"
#include "tests/fuzz/stage.h"

namespace weft::fuzz {

// The raw peer's control plane towards the worker under test. Builds valid packets and hellos, and
// deviates from them as an Input says. All the rails that it claims are one endpoint.
class RawLink : Pinned {
 public:
  // `worker_handle` is any connect handle of the worker under test. A worker id is the only proof
  // of who sent a packet, so no packet is ever sent with `honest_id`.
  RawLink(Stage& stage, link::Handle station, link::EndpointId bystander);

  RawPort& port() { return port_; }
  size_t rails() const { return rails_; }
  // The worker's data address on its first rail. Empty until its hello or hello-ack arrives.
  const std::string& data_address() const { return data_address_; }

  std::string ClaimedAddress(Input& input);
  link::Handle HandleFor(link::Token token, Input& input);
  void Greet(link::PacketKind kind, Input& input);
  void AnswerHellos(bool answer) { answers_hellos_ = answer; }
  // Discards all channel state, and continues under the same worker id or another.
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
  // The sequence number of the latest hello received.
  uint32_t round_ = 0;
  std::string data_address_;
  link::BufferStock stock_;
  std::unique_ptr<link::Channel> channel_ = std::make_unique<link::Channel>(stock_);
};

}  // namespace weft::fuzz
