#include "tests/soft_efa/device/nic.h"

#include <algorithm>

namespace weft::soft_efa {
namespace {

// A key has the MR's number in its low bits, and a generation from 1 to 15 above them.
constexpr uint32_t kNumberBits = 20;
constexpr uint32_t kNumberMask = (1U << kNumberBits) - 1;
constexpr uint32_t kGenerations = 15;

void UpdatePeak(uint64_t& peak, uint64_t value) { peak = std::max(peak, value); }

}  // namespace

Reply Nic::Execute(const Client& client, const Command& command) {
  if (!MayChange(client, command)) {
    mistakes_.Report(Mistake::kForeignObject, client.process, "a command");
    return {.error = EACCES};
  }
  const uint32_t object = command.object;
  switch (command.opcode) {
    case Opcode::kAllocPd:
      return AllocPd(client);
    case Opcode::kDeallocPd:
      return DeallocPd(client, object);
    case Opcode::kRegMr:
      return RegMr(client, command);
    case Opcode::kDeregMr:
      DeregMr(object & kNumberMask);
      return {};
    case Opcode::kCreateAh:
      return CreateAh(client, command);
    case Opcode::kDestroyAh:
      DestroyAh(client, object);
      return {};
    case Opcode::kCreateCompletionQueue:
      return CreateCompletionQueue(client, command);
    case Opcode::kDestroyCompletionQueue:
      return DestroyCompletionQueue(client, object);
    case Opcode::kCreateQueuePair:
      return CreateQueuePair(client, command);
    case Opcode::kModifyQueuePair: {
      QueuePair& qp = queue_pairs_.at(object);
      qp.qkey = command.qkey;
      qp.rnr_retries = command.rnr_retries;
      qp.ready = command.ready;
      return {};
    }
    case Opcode::kDestroyQueuePair:
      if (options_.flushes) FlushQueuePair(queue_pairs_.at(object));
      queue_pairs_.Remove(object);
      return {};
    default:
      return {.error = EINVAL};
  }
}

void Nic::DestroyAllOf(const Client& client) {
  const auto owned = [&client](const auto& object) { return object.owner == &client; };
  for (const uint32_t number : queue_pairs_.Where(owned)) queue_pairs_.Remove(number);
  for (const uint32_t number : regions_.Where(owned)) DeregMr(number);
  for (auto& [number, handle] : address_handles_) handle.owners.erase(&client);
  const auto unowned = [](const AddressHandle& handle) { return handle.owners.empty(); };
  for (const uint32_t number : address_handles_.Where(unowned)) address_handles_.Remove(number);
  for (const uint32_t number : completion_queues_.Where(owned)) completion_queues_.Remove(number);
  for (const uint32_t number : domains_.Where(owned)) domains_.Remove(number);
}

bool Nic::AllowsAccess(uint32_t domain, const Sge& sge, uint32_t access) const {
  const MemoryRegion* region = regions_.Find(sge.key & kNumberMask);
  return region != nullptr && region->key == sge.key && region->domain == domain &&
         (region->access & access) == access && sge.address >= region->address &&
         sge.address + sge.length <= region->address + region->length;
}

std::optional<uint16_t> Nic::FindAh(uint32_t domain, NicName peer) const {
  for (const auto& [number, handle] : address_handles_) {
    if (handle.domain == domain && handle.peer == peer) return static_cast<uint16_t>(number);
  }
  return std::nullopt;
}

std::optional<NicName> Nic::PeerOf(uint32_t domain, uint16_t handle) const {
  const AddressHandle* found = address_handles_.Find(handle);
  if (found == nullptr || found->domain != domain) return std::nullopt;
  return found->peer;
}

void Nic::CompleteSend(const QueuePair& qp, const SendWqe& wqe, CompletionStatus status) {
  completion_queues_.at(qp.send_cq)
      .Push(Cqe{.head = {.id = wqe.id,
                         .status = status,
                         .queue_type = QueueType::kSend,
                         .op_type = wqe.op_type},
                .qp_num = qp.number},
            mistakes_);
}

void Nic::CompleteReceive(const QueuePair& qp, Cqe cqe) {
  cqe.head.queue_type = QueueType::kReceive;
  cqe.qp_num = qp.number;
  completion_queues_.at(qp.recv_cq).Push(cqe, mistakes_);
}

bool Nic::MayChange(const Client& client, const Command& command) const {
  const auto owns = [&](const auto& table) {
    const auto* object = table.Find(command.object & kNumberMask);
    return object != nullptr && object->owner == &client;
  };
  switch (command.opcode) {
    case Opcode::kDeallocPd:
      return owns(domains_);
    case Opcode::kDeregMr:
      return owns(regions_);
    case Opcode::kDestroyAh: {
      const AddressHandle* handle = address_handles_.Find(command.object);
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

Reply Nic::AllocPd(const Client& client) {
  if (domains_.size() == options_.model.max_queue_pairs) return {.error = ENOMEM};
  UpdatePeak(counters_.peak_domains, domains_.size() + 1);
  return {.object = domains_.Add({&client})};
}

Reply Nic::DeallocPd(const Client& client, uint32_t number) {
  const auto uses = [number](const auto& user) { return user.domain == number; };
  if (!regions_.Where(uses).empty() || !address_handles_.Where(uses).empty() ||
      !queue_pairs_.Where(uses).empty()) {
    mistakes_.Report(Mistake::kObjectInUse, client.process, "a protection domain");
    return {.error = EBUSY};
  }
  domains_.Remove(number);
  return {};
}

Reply Nic::RegMr(const Client& client, const Command& command) {
  if (regions_.size() == kMaxMrs) return {.error = ENOMEM};
  const uint32_t number = regions_.NextNumber();
  const uint32_t key = (region_generations_[number]++ % kGenerations + 1) << kNumberBits | number;
  regions_.Add({&client, command.domain, key, command.access, command.address, command.length});
  registered_bytes_ += command.length;
  UpdatePeak(counters_.peak_registered_bytes, registered_bytes_);
  return {.object = key};
}

void Nic::DeregMr(uint32_t number) {
  registered_bytes_ -= regions_.at(number).length;
  regions_.Remove(number);
}

Reply Nic::CreateAh(const Client& client, const Command& command) {
  if (const std::optional<uint16_t> known = FindAh(command.domain, command.nic)) {
    address_handles_.at(*known).owners.insert(&client);
    return {.object = *known};
  }
  if (address_handles_.size() == kNoAh) return {.error = ENOMEM};
  return {.object = address_handles_.Add({{&client}, command.domain, command.nic})};
}

void Nic::DestroyAh(const Client& client, uint32_t number) {
  auto& owners = address_handles_.at(number).owners;
  owners.erase(owners.find(&client));
  if (owners.empty()) address_handles_.Remove(number);
}

Reply Nic::CreateCompletionQueue(const Client& client, const Command& command) {
  const auto entries = static_cast<uint32_t>(command.length);
  Mapping memory = client.Map(command.memory_fd, CompletionQueueBytes(entries));
  if (memory == nullptr || completion_queues_.size() == 2 * options_.model.max_queue_pairs) {
    return {.error = ENOMEM};
  }
  return {.object = completion_queues_.Add({&client, std::move(memory), entries})};
}

Reply Nic::DestroyCompletionQueue(const Client& client, uint32_t number) {
  const auto uses = [number](const QueuePair& user) {
    return user.send_cq == number || user.recv_cq == number;
  };
  if (!queue_pairs_.Where(uses).empty()) {
    mistakes_.Report(Mistake::kObjectInUse, client.process, "a completion queue");
    return {.error = EBUSY};
  }
  completion_queues_.Remove(number);
  return {};
}

Reply Nic::CreateQueuePair(const Client& client, const Command& command) {
  Mapping memory = client.Map(command.memory_fd, command.layout.Bytes());
  if (memory == nullptr || queue_pairs_.size() == options_.model.max_queue_pairs) {
    return {.error = ENOMEM};
  }
  UpdatePeak(counters_.peak_queue_pairs, queue_pairs_.size() + 1);
  return {.object = queue_pairs_.Add({.owner = &client,
                                      .domain = command.domain,
                                      .number = static_cast<uint16_t>(queue_pairs_.NextNumber()),
                                      .memory = std::move(memory),
                                      .layout = command.layout,
                                      .send_cq = command.send_cq,
                                      .recv_cq = command.recv_cq,
                                      .unsolicited = command.unsolicited})};
}

void Nic::FlushQueuePair(QueuePair& qp) {
  for (const Operation& operation : qp.operations) {
    CompleteSend(qp, operation.wqe, CompletionStatus::kFlushed);
  }
  while (const std::optional<PostedReceive> receive = qp.TakeReceive()) {
    CompleteReceive(
        qp, {.head = {.id = receive->id, .status = CompletionStatus::kFlushed}, .ah = kNoAh});
  }
}

}  // namespace weft::soft_efa
