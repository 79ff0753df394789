#include "protocols/onesided/responder.h"

#include <algorithm>
#include <array>
#include <atomic>

namespace weft::onesided {
namespace {

using link::RecordType;

template <typename Word>
uint64_t Update(std::byte* place, const Atomic& atomic) {
  const std::atomic_ref word(*reinterpret_cast<Word*>(place));
  const auto operand = static_cast<Word>(atomic.operand);
  if (atomic.kind == Atomic::Kind::kAdd) return word.fetch_add(operand);
  if (atomic.kind == Atomic::Kind::kSwap) return word.exchange(operand);
  auto old = static_cast<Word>(atomic.expected);
  word.compare_exchange_strong(old, operand);
  return old;
}

uint64_t Update(const Region& region, std::byte* word, const Atomic& atomic) {
  if (region.mapping != nullptr) {
    return region.mapping->Update(word, atomic.width,
                                  [&atomic](uint64_t old) { return atomic.AppliedTo(old); });
  }
  return atomic.width == 4 ? Update<uint32_t>(word, atomic) : Update<uint64_t>(word, atomic);
}

}  // namespace

void Responder::OnRequest(const link::Record& record) {
  const auto token = static_cast<uint64_t>(record.token);
  Refusal refusal = Refusal::kNone;
  switch (record.type) {
    case RecordType::kPut:
      refusal = Put(record.body);
      break;
    case RecordType::kPutAndSignal:
      refusal = PutAndSignal(record.body, token);
      break;
    case RecordType::kGet:
      refusal = Get(record.body, token);
      break;
    case RecordType::kAtomic:
      refusal = Apply(record.body);
      break;
    default:
      return key_queries_.Push(RegionId{token});
  }
  if (refusal != Refusal::kNone) Answer(refusal, {});
}

bool Responder::Attend() {
  // A reply also tells the peer that the endpoints it asked us to reset have closed, so it waits
  // until no endpoint is draining.
  while (!key_queries_.empty() && !facilities_.link.fence().draining()) {
    const Region* region = regions_.Find(key_queries_.Pop());
    const Key key = region != nullptr ? regions_.CurrentKey(*region) : Key();
    line_.Send(RecordType::kKey, 0, key.packed().first(region != nullptr ? sizeof(Key) : 0));
  }
  if (facilities_.polls >= count_due_) ReportServed();
  return line_.owes_count() || !key_queries_.empty();
}

void Responder::ReportServed() {
  if (line_.owes_count()) line_.Send(RecordType::kServed, 0);
}

Responder::Reach Responder::Find(Spot spot, size_t size, Rights right) const {
  const Region* region = regions_.Find(spot.region);
  if (region == nullptr) return {Refusal::kStaleKey};
  const Key& key = region->key;
  if (const Refusal refusal = key.Judge(spot.address, size, right); refusal != Refusal::kNone) {
    return {refusal};
  }
  const bool for_the_nic = right == kRemoteAtomic ? key.Has(Key::kNativeAtomics) ||
                                                        (region->on_gpu() && !region->mapping)
                                                  : region->on_gpu();
  if (for_the_nic) return {Refusal::kMalformed};
  return {Refusal::kNone, region, region->bytes.data() + (spot.address - key.address)};
}

Refusal Responder::Put(std::span<const std::byte> body) {
  const auto spot = Consume<Spot>(body);
  if (!spot) return Refusal::kMalformed;
  const Reach data = Find(*spot, body.size(), kRemoteWrite);
  if (data.refusal != Refusal::kNone) return data.refusal;
  Emit(body, data.first);
  Confirm(0);
  return Refusal::kNone;
}

Refusal Responder::PutAndSignal(std::span<const std::byte> body, uint64_t addend) {
  const auto spots = Consume<std::array<Spot, 2>>(body);
  if (!spots) return Refusal::kMalformed;
  const Reach data = Find(spots->front(), body.size(), kRemoteWrite);
  if (data.refusal != Refusal::kNone) return data.refusal;
  const Reach word = Find(spots->back(), sizeof(uint64_t), kRemoteAtomic);
  if (word.refusal != Refusal::kNone) return word.refusal;
  Emit(body, data.first);
  Update(*word.region, word.first, {.operand = addend});
  // The target of a signal tends to respond, so wait one more poll to piggyback the ack.
  Confirm(1);
  return Refusal::kNone;
}

Refusal Responder::Get(std::span<const std::byte> body, uint64_t size) {
  const auto spot = Consume<Spot>(body);
  if (!spot || size > line_.largest_body()) return Refusal::kMalformed;
  const Reach data = Find(*spot, size, kRemoteRead);
  if (data.refusal == Refusal::kNone) Answer(Refusal::kNone, {data.first, size});
  return data.refusal;
}

Refusal Responder::Apply(std::span<const std::byte> body) {
  const auto request = Consume<AtomicRequest>(body);
  if (!request) return Refusal::kMalformed;
  const Atomic atomic{request->kind, request->width, request->operand, request->expected};
  if (!atomic.available()) return Refusal::kMalformed;
  const Reach word = Find(request->word, atomic.width, kRemoteAtomic);
  if (word.refusal != Refusal::kNone) return word.refusal;
  const uint64_t old = Update(*word.region, word.first, atomic);
  if (request->fetches != 0) {
    Answer(Refusal::kNone, BytesOf(old).first(atomic.width));
  } else {
    Confirm(0);
  }
  return Refusal::kNone;
}

void Responder::Confirm(uint64_t polls_of_grace) {
  // The current poll has not been counted yet.
  const uint64_t due = facilities_.polls + 1 + polls_of_grace;
  count_due_ = line_.owes_count() ? std::min(count_due_, due) : due;
  line_.CountServed();
}

void Responder::Answer(Refusal refusal, std::span<const std::byte> result) {
  line_.Send(RecordType::kResult, static_cast<uint64_t>(refusal), result);
  line_.CountAnswered();
}

}  // namespace weft::onesided
