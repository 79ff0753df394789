#include "tests/soft_efa/device/network.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <span>

#include "absl/strings/str_format.h"

namespace weft::soft_efa {
namespace {

constexpr Duration kRetryPause = std::chrono::microseconds(100);
// A rate-limited NIC may burst to make up for this much time in which the device slept.
constexpr Duration kBurst = std::chrono::milliseconds(2);

std::string_view Describe(Kind kind) {
  if (kind == Kind::kSend) return "a send";
  return kind == Kind::kRead ? "a read" : "a write";
}

std::span<const Part> LocalParts(const SendEntry& entry) {
  if (entry.kind != Kind::kSend) return std::span(entry.parts).last(1);
  if (entry.is_inline) return {};
  return std::span(entry.parts).first(std::min<size_t>(entry.count, kPartsPerSend));
}

uint64_t LengthOf(std::span<const Part> parts) {
  uint64_t length = 0;
  for (const Part& part : parts) length += part.length;
  return length;
}

uint64_t LengthOf(const SendEntry& entry) {
  return entry.is_inline ? entry.count : LengthOf(LocalParts(entry));
}

uint64_t LimitOf(const SendEntry& entry) {
  if (entry.is_inline) return kInlineBytes;
  return entry.kind == Kind::kSend ? kLargestSend : kLargestRdma;
}

bool Supports(const Model& model, Kind kind) {
  return kind == Kind::kSend || (kind == Kind::kRead ? model.reads : model.writes);
}

void Count(Counters& counters, const SendEntry& entry) {
  if (entry.kind == Kind::kSend) {
    ++counters.sends;
    counters.inline_sends += entry.is_inline;
    counters.send_bytes += LengthOf(entry);
    return;
  }
  ++(entry.kind == Kind::kRead ? counters.reads : counters.writes);
  counters.immediate_writes += entry.has_immediate;
  counters.rdma_bytes += LengthOf(entry);
}

}  // namespace

Answer Network::Execute(Client& client, const Command& command) {
  switch (command.opcode) {
    case Opcode::kOpen:
      client.nic = command.nic;
      return {};
    case Opcode::kDescribe:
      return {.model = options_.model};
    case Opcode::kSilence:
    case Opcode::kRestore:
      if (command.nic.index >= options_.model.nics) return {.error = ENXIO};
      silent_.erase(command.nic);
      if (command.opcode == Opcode::kSilence) silent_.insert(command.nic);
      return {};
    case Opcode::kInspect:
      return {.state = Inspect(command.nic)};
    case Opcode::kCount:
      return {.counters = counters_};
    case Opcode::kTakeMistakes:
      return {.mistakes = mistakes_.Take()};
    default:
      return PortOf(client.nic).nic.Execute(client, command);
  }
}

void Network::Disconnect(const Client& client) { PortOf(client.nic).nic.DestroyAllOf(client); }

bool Network::Step() {
  now_ = Clock::now();
  bool moved = false;
  for (auto& [name, port] : ports_) {
    for (auto& [number, pair] : port.nic.queue_pairs()) {
      const End source{port, pair};
      while (const std::optional<SendEntry> entry = pair.TakeSend()) {
        pair.operations.push_back(Start(source, *entry));
        moved = true;
      }
      for (auto operation = pair.operations.begin(); operation != pair.operations.end();) {
        const Progress progress = Advance(source, *operation);
        moved |= progress != Progress::kWaiting;
        if (progress == Progress::kCompleted) operation = pair.operations.erase(operation);
        if (progress == Progress::kWaiting) ++operation;
      }
    }
  }
  return moved;
}

Network::Port& Network::PortOf(NicName name) {
  return ports_.try_emplace(name, options_, counters_, mistakes_).first->second;
}

NicState Network::Inspect(NicName name) {
  Port& port = PortOf(name);
  NicState state{.bytes_moved = port.bytes_moved,
                 .pending_operations = 0,
                 .queue_pairs = port.nic.queue_pairs().size(),
                 .regions = port.nic.region_count()};
  for (const auto& [number, pair] : port.nic.queue_pairs()) {
    state.pending_operations += pair.operations.size();
  }
  return state;
}

Operation Network::Start(End source, const SendEntry& entry) {
  Count(counters_, entry);
  Operation operation{.entry = entry, .due = now_ + Delay()};
  const std::optional<NicName> peer = source.port.nic.PeerOf(source.pair.domain, entry.handle);
  if (!Supports(options_.model, entry.kind)) {
    operation.outcome = Outcome::kUnsupported;
  } else if (!peer) {
    operation.outcome = Outcome::kBadHandle;
  } else if (LengthOf(entry) > LimitOf(entry)) {
    operation.outcome = Outcome::kTooLong;
  } else {
    operation.departed = true;
    operation.peer = *peer;
    const uint64_t length = entry.kind == Kind::kSend ? 0 : LengthOf(entry);
    for (uint32_t offset = 0; offset < length; offset += kChunk) operation.chunks.push_back(offset);
    // Chunks are popped from the back.
    std::ranges::reverse(operation.chunks);
    if (options_.jitter.count() > 0) std::ranges::shuffle(operation.chunks, random_);
  }
  return operation;
}

Network::Progress Network::Advance(End source, Operation& operation) {
  if (operation.due > now_) return Progress::kWaiting;
  // A silent path also blocks the acknowledgement of data that has already arrived.
  if (operation.departed && (IsSilent(source.client().nic) || IsSilent(operation.peer))) {
    const Instant since = operation.unanswered_since.value_or(now_);
    operation.unanswered_since = since;
    if (options_.timeout.count() == 0 || now_ - since < options_.timeout) return Progress::kWaiting;
    const bool reached = source.port.reached.contains(operation.peer);
    CompleteSend(source, operation, reached ? Outcome::kStoppedAnswering : Outcome::kNeverAnswered);
    return Progress::kCompleted;
  }
  if (operation.outcome) {
    CompleteSend(source, operation, *operation.outcome);
    return Progress::kCompleted;
  }
  operation.unanswered_since.reset();
  source.port.reached.insert(operation.peer);
  const size_t chunks = operation.chunks.size();
  operation.outcome = Arrive(source, operation);
  if (operation.outcome) operation.due = now_ + Delay();
  const bool moved = operation.outcome || operation.chunks.size() != chunks;
  return moved ? Progress::kMoved : Progress::kWaiting;
}

std::optional<Outcome> Network::Arrive(End source, Operation& operation) {
  const SendEntry& entry = operation.entry;
  const Nic& nic = source.port.nic;
  // Keys and address handles are checked on every attempt, as hardware does for each packet.
  if (nic.PeerOf(source.pair.domain, entry.handle) != operation.peer) return Outcome::kBadHandle;
  const uint32_t access = entry.kind == Kind::kRead ? IBV_ACCESS_LOCAL_WRITE : 0;
  for (const Part& part : LocalParts(entry)) {
    if (!nic.Allows(source.pair.domain, part, access)) return Outcome::kBadLocalKey;
  }
  Port& port = PortOf(operation.peer);
  QueuePair* pair = port.nic.queue_pairs().Find(entry.queue_pair);
  if (pair == nullptr || !pair->ready || pair->queue_key != entry.queue_key) {
    return Outcome::kNoSuchQueuePair;
  }
  return entry.kind == Kind::kSend ? Deliver(source, operation, {port, *pair})
                                   : Transfer(source, operation, {port, *pair});
}

std::optional<Outcome> Network::Deliver(End source, Operation& operation, End target) {
  const SendEntry& entry = operation.entry;
  const std::span message(bounce_.data(), LengthOf(entry));
  if (entry.is_inline) std::copy_n(entry.bytes.begin(), message.size(), message.begin());
  std::span<std::byte> rest = message;
  for (const Part& part : LocalParts(entry)) {
    if (!source.client().Read(part.address, rest.first(part.length), mistakes_)) {
      return Outcome::kFlushed;
    }
    rest = rest.subspan(part.length);
  }
  const std::optional<Receive> receive = target.pair.TakeReceive();
  if (!receive) return RetryLater(source, operation);
  if (message.size() > LengthOf(receive->parts)) {
    CompleteReceive(source, entry, target, receive->id, Outcome::kTooLong);
    return Outcome::kReceiveTooShort;
  }
  for (const Part& part : receive->parts) {
    if (target.port.nic.Allows(target.pair.domain, part, IBV_ACCESS_LOCAL_WRITE)) continue;
    mistakes_.Report(Mistake::kBadLocalKey, target.client().process, "a receive");
    CompleteReceive(source, entry, target, receive->id, Outcome::kBadLocalKey);
    return Outcome::kBadRemoteKey;
  }
  rest = message;
  for (const Part& part : receive->parts) {
    const size_t length = std::min<size_t>(part.length, rest.size());
    target.client().Write(part.address, rest.first(length), mistakes_);
    rest = rest.subspan(length);
  }
  source.port.bytes_moved += message.size();
  CompleteReceive(source, entry, target, receive->id, Outcome::kDone);
  return Outcome::kDone;
}

std::optional<Outcome> Network::Transfer(End source, Operation& operation, End target) {
  const SendEntry& entry = operation.entry;
  const Nic& nic = target.port.nic;
  if (!nic.HandleFor(target.pair.domain, source.client().nic)) return Outcome::kUnknownPeer;
  if (entry.has_immediate && source.pair.unsolicited != target.pair.unsolicited) {
    return Outcome::kFeatureMismatch;
  }
  const uint32_t access =
      entry.kind == Kind::kRead ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  if (!nic.Allows(target.pair.domain, entry.parts[0], access)) return Outcome::kBadRemoteKey;
  if (!operation.chunks.empty()) {
    if (source.port.busy_until > now_) return std::nullopt;
    if (!MoveChunk(source, operation, target)) return Outcome::kNoSuchQueuePair;
    if (!operation.chunks.empty()) return std::nullopt;
  }
  if (!entry.has_immediate) return Outcome::kDone;
  std::optional<uint16_t> id;
  if (!target.pair.unsolicited) {
    const std::optional<Receive> receive = target.pair.TakeReceive();
    if (!receive) return RetryLater(source, operation);
    id = receive->id;
  }
  CompleteReceive(source, entry, target, id, Outcome::kDone);
  return Outcome::kDone;
}

std::optional<Outcome> Network::RetryLater(End source, Operation& operation) {
  if (operation.refusals++ == 0) ++counters_.receiver_not_ready;
  const uint32_t retries = source.pair.retries;
  if (retries != kRetryForEver && operation.refusals > retries) return Outcome::kNoReceive;
  operation.due = now_ + kRetryPause + Delay();
  return std::nullopt;
}

bool Network::MoveChunk(End source, Operation& operation, End target) {
  const auto& [remote, local] = operation.entry.parts;
  const bool reads = operation.entry.kind == Kind::kRead;
  const uint32_t offset = operation.chunks.back();
  operation.chunks.pop_back();
  const std::span chunk(bounce_.data(), std::min(kChunk, local.length - offset));
  const Client& from = (reads ? target : source).client();
  const Client& to = (reads ? source : target).client();
  if (!from.Read((reads ? remote : local).address + offset, chunk, mistakes_)) return false;
  to.Write((reads ? local : remote).address + offset, chunk, mistakes_);
  Port& port = source.port;
  port.bytes_moved += chunk.size();
  if (const uint32_t rate = options_.megabytes_per_second; rate != 0) {
    port.busy_until = std::max(port.busy_until, now_ - kBurst) +
                      std::chrono::nanoseconds(std::ssize(chunk) * 1000 / rate);
  }
  return true;
}

void Network::CompleteSend(End source, const Operation& operation, Outcome outcome) {
  const SendEntry& entry = operation.entry;
  if (outcome != Outcome::kDone) {
    ++counters_.failures;
    if (const std::optional<Mistake> mistake = MistakeBehind(outcome)) {
      mistakes_.Report(*mistake, source.client().process, Describe(entry.kind));
    }
  }
  if (options_.traces) {
    const NicName own = source.client().nic;
    absl::FPrintF(stderr, "soft-efa: %.6f %d.%d/%d > %d.%d/%d: %s%s of %d B: %d\n",
                  std::chrono::duration<double>(now_.time_since_epoch()).count(), own.host,
                  own.index, source.pair.number, operation.peer.host, operation.peer.index,
                  entry.queue_pair, Describe(entry.kind),
                  entry.has_immediate ? " with immediate" : "", LengthOf(entry),
                  static_cast<int>(outcome));
  }
  source.port.nic.CompleteSend(source.pair, entry, outcome);
}

void Network::CompleteReceive(End source, const SendEntry& entry, End target,
                              std::optional<uint16_t> id, Outcome outcome) {
  if (id) ++counters_.receives;
  const uint64_t length = outcome == Outcome::kDone ? LengthOf(entry) : 0;
  const NicName sender = source.client().nic;
  Completion completion{
      .head = {.id = id.value_or(0),
               .outcome = outcome,
               .has_immediate = entry.has_immediate,
               .kind = entry.kind,
               .unsolicited = !id},
      .length = static_cast<uint16_t>(length),
      .handle = target.port.nic.HandleFor(target.pair.domain, sender).value_or(kNoHandle),
      .source_queue_pair = source.pair.number,
      .immediate = entry.immediate};
  if (completion.handle == kNoHandle) {
    completion.source = sender.ToGid();
  } else {
    completion.length_above_16_bits = static_cast<uint16_t>(length >> 16);
  }
  target.port.nic.CompleteReceive(target.pair, completion);
}

bool Network::IsSilent(NicName name) const {
  return silent_.contains(name) || silent_.contains({kEveryHost, name.index});
}

Duration Network::Delay() {
  std::uniform_int_distribution<int64_t> jitter(0, options_.jitter.count());
  return options_.latency + std::chrono::microseconds(jitter(random_));
}

}  // namespace weft::soft_efa
