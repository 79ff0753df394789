#pragma once

#include <memory>
#include <string>

#include "protocols/control/connect_handle.h"
#include "protocols/control/reliable_channel.h"
#include "tests/fuzz/fuzz_env.h"
#include "tests/fuzz/raw_endpoint.h"

namespace weft::fuzz {

// The raw peer's control plane towards the worker under test. Builds valid packets and hellos, and
// deviates from them as an Input says. All the rails that it claims are one endpoint.
class RawControlPlane : NonMovable {
 public:
  // `worker_handle` is any connect handle of the worker under test. A worker id is the only proof
  // of who sent a packet, so no packet is ever sent with `honest_id`.
  RawControlPlane(FuzzEnv& env, control::ConnectHandle worker_handle, control::WorkerId honest_id);

  RawEndpoint& endpoint() { return endpoint_; }
  size_t rails() const { return rails_; }
  // The worker's data address on its first rail. Empty until its hello or hello-ack arrives.
  const std::string& data_address() const { return data_address_; }

  std::string ClaimedAddress(Input& input);
  control::ConnectHandle HandleFor(control::ConnId conn_id, Input& input);
  void SendHelloPacket(control::PacketKind kind, Input& input);
  void AnswerHellos(bool answer) { answers_hellos_ = answer; }
  // Discards all channel state, and continues under the same worker id or another.
  void Restart(Input& input);

  void Queue(const control::Record& record) { channel_->Queue(record); }
  // Sends the next packet, whether or not one is due.
  void SendPacket(Input& input);
  void SendPending();
  void Poll(absl::FunctionRef<void(const control::Record&)> deliver);

 private:
  void SendHelloPacket(control::PacketKind kind, uint8_t rail, Input& input);
  control::PacketHeader HeaderFor(control::PacketKind kind, uint8_t rail, Input& input) const;
  void Send(uint8_t rail, Bytes packet, Input& input);

  FuzzEnv& env_;
  const control::ConnectHandle worker_handle_;
  const control::WorkerId honest_id_;
  RawEndpoint endpoint_;
  control::WorkerId id_{1};
  size_t rails_;
  bool answers_hellos_ = true;
  // The sequence number of the latest hello received.
  control::PacketSeq hello_round_;
  std::string data_address_;
  control::BufferPool pool_;
  std::unique_ptr<control::ReliableChannel> channel_ =
      std::make_unique<control::ReliableChannel>(pool_);
};

}  // namespace weft::fuzz
