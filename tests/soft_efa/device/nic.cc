#include "tests/soft_efa/device/nic.h"

#include <algorithm>

namespace weft::soft_efa {
namespace {

// A key has the MR's number in its low bits, and a generation from 1 to 15 above them.
constexpr uint32_t kNumberBits = 20;
constexpr uint32_t kNumberMask = (1U << kNumberBits) - 1;
constexpr uint32_t kGenerations = 15;

void RaisePeak(uint64_t& peak, uint64_t value) { peak = std::max(peak, value); }

}  // namespace

Answer Nic::Execute(const Client& client, const Command& command) {
  if (!MayChange(client, command)) {
    mistakes_.Report(Mistake::kForeignObject, client.process, "a command");
    return {.error = EACCES};
  }
  const uint32_t object = command.object;
  switch (command.opcode) {
    case Opcode::kCreateDomain:
      return CreateDomain(client);
    case Opcode::kDestroyDomain:
      return DestroyDomain(client, object);
    case Opcode::kCreateRegion:
      return CreateRegion(client, command);
    case Opcode::kDestroyRegion:
      DestroyRegion(object & kNumberMask);
      return {};
    case Opcode::kCreateHandle:
      return CreateHandle(client, command);
    case Opcode::kDestroyHandle:
      DestroyHandle(client, object);
      return {};
    case Opcode::kCreateCompletionQueue:
      return CreateCompletionQueue(client, command);
    case Opcode::kDestroyCompletionQueue:
      return DestroyCompletionQueue(client, object);
    case Opcode::kCreateQueuePair:
      return CreateQueuePair(client, command);
    case Opcode::kModifyQueuePair: {
      QueuePair& pair = queue_pairs_.at(object);
      pair.queue_key = command.queue_key;
      pair.retries = command.retries;
      pair.ready = command.ready;
      return {};
    }
    case Opcode::kDestroyQueuePair:
      if (options_.flushes) Flush(queue_pairs_.at(object));
      queue_pairs_.Remove(object);
      return {};
    default:
      return {.error = EINVAL};
  }
}

void Nic::DestroyAllOf(const Client& client) {
  const auto owned = [&client](const auto& object) { return object.owner == &client; };
  for (const uint32_t number : queue_pairs_.Where(owned)) queue_pairs_.Remove(number);
  for (const uint32_t number : regions_.Where(owned)) DestroyRegion(number);
  for (auto& [number, handle] : handles_) handle.owners.erase(&client);
  const auto unowned = [](const Handle& handle) { return handle.owners.empty(); };
  for (const uint32_t number : handles_.Where(unowned)) handles_.Remove(number);
  for (const uint32_t number : completion_queues_.Where(owned)) completion_queues_.Remove(number);
  for (const uint32_t number : domains_.Where(owned)) domains_.Remove(number);
}

bool Nic::Allows(uint32_t domain, const Part& part, uint32_t access) const {
  const Region* region = regions_.Find(part.key & kNumberMask);
  return region != nullptr && region->key == part.key && region->domain == domain &&
         (region->access & access) == access && part.address >= region->address &&
         part.address + part.length <= region->address + region->length;
}

std::optional<uint16_t> Nic::HandleFor(uint32_t domain, NicName peer) const {
  for (const auto& [number, handle] : handles_) {
    if (handle.domain == domain && handle.peer == peer) return static_cast<uint16_t>(number);
  }
  return std::nullopt;
}

std::optional<NicName> Nic::PeerOf(uint32_t domain, uint16_t handle) const {
  const Handle* found = handles_.Find(handle);
  if (found == nullptr || found->domain != domain) return std::nullopt;
  return found->peer;
}

void Nic::CompleteSend(const QueuePair& pair, const SendEntry& entry, Outcome outcome) {
  completion_queues_.at(pair.send_queue)
      .Push(
          Completion{
              .head = {.id = entry.id, .outcome = outcome, .side = Side::kSend, .kind = entry.kind},
              .queue_pair = pair.number},
          mistakes_);
}

void Nic::CompleteReceive(const QueuePair& pair, Completion completion) {
  completion.head.side = Side::kReceive;
  completion.queue_pair = pair.number;
  completion_queues_.at(pair.receive_queue).Push(completion, mistakes_);
}

bool Nic::MayChange(const Client& client, const Command& command) const {
  const auto owns = [&](const auto& table) {
    const auto* object = table.Find(command.object & kNumberMask);
    return object != nullptr && object->owner == &client;
  };
  switch (command.opcode) {
    case Opcode::kDestroyDomain:
      return owns(domains_);
    case Opcode::kDestroyRegion:
      return owns(regions_);
    case Opcode::kDestroyHandle: {
      const Handle* handle = handles_.Find(command.object);
      return handle != nullptr && handle->owners.contains(&client);
    }
    case Opcode::kDestroyCompletionQueue:
      return owns(completion_queues_);
    case Opcode::kModifyQueuePair:
    case Opcode::kDestroyQueuePair:
      return owns(queue_pairs_);
    default:
      return true;
  }
}

Answer Nic::CreateDomain(const Client& client) {
  if (domains_.size() == options_.model.most_queue_pairs) return {.error = ENOMEM};
  RaisePeak(counters_.most_domains, domains_.size() + 1);
  return {.object = domains_.Add({&client})};
}

Answer Nic::DestroyDomain(const Client& client, uint32_t number) {
  const auto uses = [number](const auto& user) { return user.domain == number; };
  if (!regions_.Where(uses).empty() || !handles_.Where(uses).empty() ||
      !queue_pairs_.Where(uses).empty()) {
    mistakes_.Report(Mistake::kObjectInUse, client.process, "a protection domain");
    return {.error = EBUSY};
  }
  domains_.Remove(number);
  return {};
}

Answer Nic::CreateRegion(const Client& client, const Command& command) {
  if (regions_.size() == kMostRegions) return {.error = ENOMEM};
  const uint32_t number = regions_.NextNumber();
  const uint32_t key = (region_generations_[number]++ % kGenerations + 1) << kNumberBits | number;
  regions_.Add({&client, command.domain, key, command.access, command.address, command.length});
  registered_bytes_ += command.length;
  RaisePeak(counters_.most_registered_bytes, registered_bytes_);
  return {.object = key};
}

void Nic::DestroyRegion(uint32_t number) {
  registered_bytes_ -= regions_.at(number).length;
  regions_.Remove(number);
}

Answer Nic::CreateHandle(const Client& client, const Command& command) {
  if (const std::optional<uint16_t> known = HandleFor(command.domain, command.nic)) {
    handles_.at(*known).owners.insert(&client);
    return {.object = *known};
  }
  if (handles_.size() == kNoHandle) return {.error = ENOMEM};
  return {.object = handles_.Add({{&client}, command.domain, command.nic})};
}

void Nic::DestroyHandle(const Client& client, uint32_t number) {
  auto& owners = handles_.at(number).owners;
  owners.erase(owners.find(&client));
  if (owners.empty()) handles_.Remove(number);
}

Answer Nic::CreateCompletionQueue(const Client& client, const Command& command) {
  const auto entries = static_cast<uint32_t>(command.length);
  Mapping memory = client.Map(command.memory, CompletionQueueBytes(entries));
  if (memory == nullptr || completion_queues_.size() == 2 * options_.model.most_queue_pairs) {
    return {.error = ENOMEM};
  }
  return {.object = completion_queues_.Add({&client, std::move(memory), entries})};
}

Answer Nic::DestroyCompletionQueue(const Client& client, uint32_t number) {
  const auto uses = [number](const QueuePair& user) {
    return user.send_queue == number || user.receive_queue == number;
  };
  if (!queue_pairs_.Where(uses).empty()) {
    mistakes_.Report(Mistake::kObjectInUse, client.process, "a completion queue");
    return {.error = EBUSY};
  }
  completion_queues_.Remove(number);
  return {};
}

Answer Nic::CreateQueuePair(const Client& client, const Command& command) {
  Mapping memory = client.Map(command.memory, command.shape.Bytes());
  if (memory == nullptr || queue_pairs_.size() == options_.model.most_queue_pairs) {
    return {.error = ENOMEM};
  }
  RaisePeak(counters_.most_queue_pairs, queue_pairs_.size() + 1);
  return {.object = queue_pairs_.Add({.owner = &client,
                                      .domain = command.domain,
                                      .number = static_cast<uint16_t>(queue_pairs_.NextNumber()),
                                      .memory = std::move(memory),
                                      .shape = command.shape,
                                      .send_queue = command.send_queue,
                                      .receive_queue = command.receive_queue,
                                      .unsolicited = command.unsolicited})};
}

void Nic::Flush(QueuePair& pair) {
  for (const Operation& operation : pair.operations) {
    CompleteSend(pair, operation.entry, Outcome::kFlushed);
  }
  while (const std::optional<Receive> receive = pair.TakeReceive()) {
    CompleteReceive(
        pair, {.head = {.id = receive->id, .outcome = Outcome::kFlushed}, .handle = kNoHandle});
  }
}

}  // namespace weft::soft_efa
