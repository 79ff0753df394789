#include "core/raw_freelist.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/memory/memory.h"
#include "core/check.h"
#include "core/status.h"

namespace weft {
namespace {

constexpr size_t kMinStride = 16;
constexpr size_t kMinAlignment = 8;
constexpr size_t kMaxEntries = UINT32_MAX;

uint32_t IndexOf(uint64_t top) { return static_cast<uint32_t>(top); }
uint64_t NextTop(uint64_t top, uint32_t index) { return (((top >> 32) + 1) << 32) | index; }
size_t SegmentOf(uint32_t index) { return static_cast<size_t>(std::bit_width(index)) - 1; }

}  // namespace

absl::StatusOr<std::unique_ptr<RawFreelist>> RawFreelist::Create(size_t entry_size,
                                                                 PoolOptions options) {
  if (!std::has_single_bit(options.alignment) || options.alignment > MappedPages::PageSize()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a pool's alignment must be a power of two up to a page, not ", options.alignment));
  }
  if (options.initial == 0 && !(options.starts_empty && options.step != 0)) {
    return absl::InvalidArgumentError("a pool needs a first entry");
  }
  const size_t alignment = std::max(options.alignment, kMinAlignment);
  if (__builtin_add_overflow(entry_size, options.trailing_bytes, &entry_size) ||
      entry_size > SIZE_MAX - alignment) {
    return absl::InvalidArgumentError("the pool's entry size overflows");
  }
  const size_t stride = (std::max(entry_size, kMinStride) + alignment - 1) & ~(alignment - 1);

  auto pool = absl::WrapUnique(new RawFreelist(entry_size, stride, std::move(options)));
  if (pool->options_.initial != 0) {
    LockGuard guard(pool->growth_mutex_);
    WEFT_RETURN_IF_ERROR(pool->Grow(pool->options_.initial));
  }
  return pool;
}

RawFreelist::RawFreelist(size_t entry_size, size_t stride, PoolOptions options)
    : entry_size_(entry_size), stride_(stride), options_(std::move(options)) {}

RawFreelist::~RawFreelist() {
  Check(CountFree() == capacity_, "every entry is back before its pool is destroyed");
  for (; !blocks_.empty(); blocks_.pop_back()) {
    if (blocks_.back().registration) blocks_.back().registration->Deregister().IgnoreError();
  }
}

RawFreelist::Node* RawFreelist::Pop() {
  Node* node = TryPop();
  while (node == nullptr) {
    LockGuard guard(growth_mutex_);
    // Another thread may have grown the pool while this one waited.
    node = TryPop();
    if (node != nullptr) break;
    growth_failure_ = Grow(options_.step);
    if (!growth_failure_.ok()) return nullptr;
    node = TryPop();
  }
  return node;
}

void RawFreelist::Push(Node& node) { PushChain(node, node); }

absl::Status RawFreelist::growth_failure() const {
  LockGuard guard(growth_mutex_);
  return growth_failure_;
}

size_t RawFreelist::capacity() const {
  LockGuard guard(growth_mutex_);
  return capacity_;
}

RawFreelist::Node& RawFreelist::NodeAt(uint32_t index) {
  return segments_[SegmentOf(index)][index - std::bit_floor(index)];
}

RawFreelist::Node* RawFreelist::TryPop() {
  // Acquire pairs with the release in PushChain, making the node, its link and the last owner's
  // writes visible. Every update of `top_` is a CAS, which extends the release sequence.
  uint64_t top = top_.load(std::memory_order_acquire);
  while (IndexOf(top) != kNoNode) {
    Node& node = NodeAt(IndexOf(top));
    const uint32_t next = node.next_index.load(std::memory_order_relaxed);
    if (top_.compare_exchange_weak(top, NextTop(top, next), std::memory_order_acquire)) {
      return &node;
    }
  }
  return nullptr;
}

void RawFreelist::PushChain(Node& first, Node& last) {
  uint64_t top = top_.load(std::memory_order_relaxed);
  do {
    last.next_index.store(IndexOf(top), std::memory_order_relaxed);
  } while (!top_.compare_exchange_weak(top, NextTop(top, first.index), std::memory_order_release,
                                       std::memory_order_relaxed));
}

absl::Status RawFreelist::Grow(size_t count) {
  const size_t limit = options_.maximum == 0 ? kMaxEntries : options_.maximum;
  count = std::min(count, std::min(limit, kMaxEntries) - capacity_);
  if (count == 0) {
    return absl::ResourceExhaustedError(absl::StrCat("all ", capacity_, " entries are in use"));
  }
  if (count > SIZE_MAX / stride_) return absl::InvalidArgumentError("the pool's size overflows");
  WEFT_ASSIGN_OR_RETURN(MappedPages pages, MappedPages::Map(count * stride_));

  // Do everything that can throw first: a registration must not be destroyed without Deregister.
  const auto first = static_cast<uint32_t>(capacity_ + 1);
  const auto last = static_cast<uint32_t>(capacity_ + count);
  for (size_t k = SegmentOf(first); k <= SegmentOf(last); ++k) {
    if (segments_[k].empty()) segments_[k] = std::vector<Node>(size_t{1} << k);
  }
  if (blocks_.size() == blocks_.capacity()) blocks_.reserve(2 * blocks_.size() + 1);
  std::unique_ptr<BlockRegistration> registration;
  if (options_.register_block) {
    WEFT_ASSIGN_OR_RETURN(registration, options_.register_block(pages.bytes()));
  }

  ASAN_POISON_MEMORY_REGION(pages.bytes().data(), pages.bytes().size());
  for (size_t i = 0; i < count; ++i) {
    const auto index = static_cast<uint32_t>(first + i);
    Node& node = NodeAt(index);
    node.entry = pages.bytes().data() + i * stride_;
    node.pool = this;
    node.index = index;
    node.next_index.store(index + 1, std::memory_order_relaxed);
    node.registration = registration.get();
  }
  blocks_.push_back({std::move(pages), std::move(registration)});
  capacity_ += count;
  PushChain(NodeAt(first), NodeAt(last));
  return absl::OkStatus();
}

size_t RawFreelist::CountFree() {
  size_t count = 0;
  for (uint32_t index = IndexOf(top_.load(std::memory_order_acquire)); index != kNoNode;
       index = NodeAt(index).next_index.load(std::memory_order_relaxed)) {
    ++count;
  }
  return count;
}

}  // namespace weft
