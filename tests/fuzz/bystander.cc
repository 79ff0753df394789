#include "tests/fuzz/bystander.h"

#include <array>
#include <thread>

#include "core/check.h"

namespace weft::fuzz {
namespace {

constexpr int kBystandersRounds = 1000;
constexpr int kRoundsWithoutPause = 200;

}  // namespace

void Bystander::ConnectWith(Station& tested) {
  inward_ = Connect(*own_, tested);
  outward_ = Connect(tested, *own_);
  for (Connection* connection : {&inward_, &outward_}) {
    Check(connection->receiver->Post({kLargestSize}), "the bystander's comms take a receive");
  }
}

void Bystander::Exchange() {
  Carry(inward_);
  Carry(outward_);
}

void Bystander::CheckMemory() const { inward_.receiver->CheckMemory(); }

Bystander::Connection Bystander::Connect(Station& from, Station& to) {
  std::array<std::byte, link::kHandleSize> bytes{};
  Listener& listener = *to.Listen(bytes).value();
  Connection connection{link::DecodeHandle(bytes).value()};
  for (int round = 0; !connection.sender || !connection.receiver; ++round) {
    Check(round < kBystandersRounds, "the bystander connects");
    if (Comm* comm = connection.sender ? nullptr : from.Connect(connection.handle).value()) {
      connection.sender = std::make_unique<Caller>(*comm);
    }
    if (connection.receiver) {
      to.Tend();
    } else if (Comm* comm = to.Accept(listener).value()) {
      connection.receiver = std::make_unique<Caller>(*comm);
    }
  }
  to.Close(listener);
  return connection;
}

void Bystander::Carry(Connection& connection) {
  // No receive is posted once the receiver's buffer memory is used up.
  if (connection.receiver->outstanding() == 0) return;
  const uint8_t salt = ++messages_;
  const size_t size = salt % 3 == 0 ? kEagerLimit : kLargestSize;
  Check(connection.sender->Post({size}, salt), "the bystander's comms take a send");
  for (int round = 0; connection.sender->outstanding() + connection.receiver->outstanding() != 0;
       ++round) {
    Check(round < kBystandersRounds, "the bystander's message arrives");
    // An endpoint reset needs the clock to advance.
    if (round > kRoundsWithoutPause) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    for (Caller* caller : {connection.sender.get(), connection.receiver.get()}) {
      if (caller->outstanding() == 0) {
        caller->comm().station().Tend();
      } else {
        Check(caller->Test() != Caller::Outcome::kFailed, "the bystander's comms do not fail");
      }
    }
  }
  Check(connection.receiver->Received(Pattern(salt, size)), "the bystander's data is exact");
  connection.receiver->Post({kLargestSize});
}

}  // namespace weft::fuzz
