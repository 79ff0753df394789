#include "core/freelist.h"

#include <array>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <thread>
#include <type_traits>
#include <vector>

#include "tests/support/must.h"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using Byte = std::array<std::byte, 1>;
using Kilobyte = std::array<std::byte, 1024>;

static_assert(!std::is_copy_constructible_v<Freelist<Byte>::Handle>, "no entry is released twice");

// Stops at the first failed allocation.
template <typename T>
auto AllocateUpTo(Freelist<T>& list, size_t count) {
  std::vector<typename Freelist<T>::Handle> held;
  while (held.size() < count) {
    auto handle = list.Allocate();
    if (!handle) break;
    held.push_back(std::move(handle));
  }
  return held;
}

uintptr_t AddressOf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

TEST(Freelist, CutsTheInitialCountDownToTheMaximum) {
  auto list = Must(Freelist<Byte>::Create({.initial = 16, .step = 0, .maximum = 8}));
  EXPECT_EQ(AllocateUpTo(list, 9).size(), 8);
}

TEST(Freelist, GrowsUpToItsMaximum) {
  auto list = Must(Freelist<Byte>::Create({.initial = 8, .step = 8, .maximum = 16}));
  EXPECT_EQ(AllocateUpTo(list, 17).size(), 16);
  EXPECT_TRUE(absl::IsResourceExhausted(list.growth_failure()));
  EXPECT_TRUE(list.Allocate());
}

TEST(Freelist, GrowsWithoutBoundByOneStepAtATime) {
  auto list = Must(Freelist<Byte>::Create({.initial = 8, .step = 8, .maximum = 0}));
  EXPECT_EQ(AllocateUpTo(list, 32).size(), 32);
  EXPECT_EQ(list.capacity(), 32);
}

TEST(Freelist, ReusesEntriesLatestFirst) {
  auto list = Must(Freelist<Byte>::Create({.initial = 8, .step = 8, .maximum = 16}));
  const void* first = list.Allocate().get();
  ASSERT_NE(first, nullptr);
  for (int round = 0; round < 32; ++round) EXPECT_EQ(list.Allocate().get(), first);
  EXPECT_EQ(list.capacity(), 8);
}

TEST(Freelist, SpacesEntriesByTheirStride) {
  const auto stride_of = []<typename T>(T, size_t alignment) {
    auto list = Must(Freelist<T>::Create({.initial = 16, .maximum = 16, .alignment = alignment}));
    const auto held = AllocateUpTo(list, 8);
    const uintptr_t stride = AddressOf(held[1].get()) - AddressOf(held[0].get());
    for (size_t i = 1; i < 8; ++i) {
      EXPECT_EQ(AddressOf(held[i].get()) - AddressOf(held[i - 1].get()), stride);
      EXPECT_EQ(AddressOf(held[i].get()) % std::max(alignment, alignof(T)), 0);
    }
    return stride;
  };
  struct alignas(256) Aligned {};
  EXPECT_EQ(stride_of(Kilobyte{}, 8), 1024);
  EXPECT_EQ(stride_of(Byte{}, 8), 16);
  EXPECT_EQ(stride_of(std::array<std::byte, 17>{}, 1), 24);
  EXPECT_EQ(stride_of(Byte{}, 128), 128);
  EXPECT_EQ(stride_of(Aligned{}, 8), 256);
}

TEST(Freelist, TheLastBlockMayBeShort) {
  auto list = Must(Freelist<Byte>::Create({.initial = 8, .step = 8, .maximum = 11}));
  EXPECT_EQ(AllocateUpTo(list, 20).size(), 11);
}

TEST(Freelist, RefusesImpossibleOptions) {
  EXPECT_THAT(ErrorOf(Freelist<Byte>::Create({.initial = 0, .step = 8})), HasSubstr("first entry"));
  EXPECT_THAT(ErrorOf(Freelist<Byte>::Create({.starts_empty = true})), HasSubstr("first entry"));
  EXPECT_THAT(ErrorOf(Freelist<Byte>::Create({.initial = 1, .alignment = 24})), HasSubstr("power"));
  EXPECT_THAT(ErrorOf(Freelist<Byte>::Create({.initial = 1, .alignment = 0})), HasSubstr("power"));
  EXPECT_THAT(ErrorOf(RawFreelist::Create(SIZE_MAX - 3, {.initial = 1})), HasSubstr("overflows"));
  EXPECT_THAT(ErrorOf(RawFreelist::Create(SIZE_MAX / 4, {.initial = 8})), HasSubstr("overflows"));
  EXPECT_THAT(ErrorOf(RawFreelist::Create(SIZE_MAX / 4, {.initial = 1})), HasSubstr("cannot map"));
}

TEST(Freelist, IsSilentWhenExhausted) {
  auto list = Must(Freelist<Byte>::Create({.initial = 1}));
  testing::internal::CaptureStderr();
  EXPECT_EQ(AllocateUpTo(list, 2).size(), 1);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(Freelist, ConstructsAndDestroysItsEntries) {
  auto list = Must(Freelist<std::shared_ptr<int>>::Create({.initial = 2}));
  const auto value = std::make_shared<int>(7);
  auto handle = list.Allocate(value);
  EXPECT_EQ(**handle, 7);
  handle = list.Allocate(value);
  EXPECT_EQ(value.use_count(), 2);
  Freelist<std::shared_ptr<int>>::Cache(list).ReleaseOwn(std::move(handle));
  EXPECT_EQ(value.use_count(), 1);
}

TEST(Freelist, KeepsItsLinksOutOfTheEntries) {
  auto list = Must(Freelist<Kilobyte>::Create({.initial = 8}));
  std::set<Kilobyte*> entries;
  for (const auto& handle : AllocateUpTo(list, 8)) entries.insert(handle.get());
  // Overwrites free entries as a NIC might, unseen by the sanitizer.
  for (Kilobyte* entry : entries) {
    ASAN_UNPOISON_MEMORY_REGION(entry, sizeof(*entry));
    entry->fill(std::byte{0xff});
  }
  for (const auto& handle : AllocateUpTo(list, 9)) EXPECT_EQ(entries.erase(handle.get()), 1);
  EXPECT_TRUE(entries.empty());
}

TEST(FreelistDeathTest, StopsTheProcessIfDestroyedWithAnEntryOut) {
  const auto outlive = [] {
    Freelist<Byte>::Handle handle;
    auto list = Must(Freelist<Byte>::Create({.initial = 1}));
    handle = list.Allocate();
  };
  EXPECT_DEATH(outlive(), "every entry is back");
}

#ifdef __SANITIZE_ADDRESS__
TEST(FreelistDeathTest, PoisonsWhatIsNotAllocated) {
  auto list = Must(Freelist<char>::Create({.initial = 4}));
  Freelist<char>::Cache cache(list);
  const auto live = list.Allocate('x');
  auto cached = list.Allocate();
  volatile char* in_cache = cached.get();
  cache.ReleaseOwn(std::move(cached));
  volatile char* in_stack = list.Allocate().get();
  volatile char* neighbour = live.get();
  EXPECT_DEATH(*in_cache = 1, "use-after-poison");
  EXPECT_DEATH(*in_stack = 1, "use-after-poison");
  EXPECT_DEATH(neighbour[1] = 1, "use-after-poison");
  EXPECT_DEATH(neighbour[48] = 1, "use-after-poison");
}
#endif

class RegisteredFreelist : public testing::Test {
 protected:
  struct Block final : BlockRegistration {
    Block(RegisteredFreelist& owner, std::span<std::byte> range, int block_number)
        : test(owner), bytes(range), number(block_number) {}
    absl::Status Deregister() override {
      test.deregistered.push_back(number);
      return test.deregistration;
    }
    RegisteredFreelist& test;
    std::span<std::byte> bytes;
    int number;
  };

  absl::StatusOr<Freelist<Kilobyte>> Create(PoolOptions options) {
    options.register_block =
        [this](std::span<std::byte> bytes) -> absl::StatusOr<std::unique_ptr<BlockRegistration>> {
      WEFT_RETURN_IF_ERROR(registration);
      return std::make_unique<Block>(*this, bytes, ++registered);
    };
    return Freelist<Kilobyte>::Create(std::move(options));
  }

  static void Destroy(Freelist<Kilobyte>&& list) { const auto destroyed = std::move(list); }

  static const Block& BlockOf(const Freelist<Kilobyte>::Handle& handle) {
    const auto& block = static_cast<const Block&>(*handle.registration());
    EXPECT_GE(AddressOf(handle.get()), AddressOf(block.bytes.data()));
    EXPECT_LE(AddressOf(handle.get() + 1), AddressOf(block.bytes.data()) + block.bytes.size());
    return block;
  }

  absl::Status registration;
  absl::Status deregistration;
  int registered = 0;
  std::vector<int> deregistered;
};

TEST_F(RegisteredFreelist, GivesEachEntryItsBlockAlsoAfterReuse) {
  {
    auto list = Must(Create({.initial = 32, .step = 0, .maximum = 32}));
    EXPECT_EQ(registered, 1);
    for (int round = 0; round < 2; ++round) {
      for (const auto& handle : AllocateUpTo(list, 8)) {
        handle->fill(std::byte{0xff});
        EXPECT_EQ(BlockOf(handle).number, 1);
      }
    }
  }
  EXPECT_THAT(deregistered, ElementsAre(1));
}

TEST_F(RegisteredFreelist, RegistersWholePagesPerBlockAndDeregistersNewestFirst) {
  auto list = Must(Create({.initial = 2, .step = 2, .maximum = 5}));
  std::vector<int> blocks;
  for (const auto& handle : AllocateUpTo(list, 6)) {
    blocks.push_back(BlockOf(handle).number);
    EXPECT_EQ(AddressOf(BlockOf(handle).bytes.data()) % MappedPages::PageSize(), 0);
    EXPECT_EQ(BlockOf(handle).bytes.size() % MappedPages::PageSize(), 0);
  }
  EXPECT_THAT(blocks, ElementsAre(1, 1, 2, 2, 3));
  Destroy(std::move(list));
  EXPECT_THAT(deregistered, ElementsAre(3, 2, 1));
}

TEST_F(RegisteredFreelist, AFailedRegistrationFailsTheCreate) {
  registration = absl::UnknownError("cannot pin");
  EXPECT_EQ(Create({.initial = 2}).status(), registration);
}

TEST_F(RegisteredFreelist, AFailedRegistrationLeavesNoTraceOfItsBlock) {
  auto list = Must(Create({.initial = 1, .step = 1}));
  registration = absl::UnknownError("cannot pin");
  EXPECT_EQ(AllocateUpTo(list, 2).size(), 1);
  EXPECT_EQ(list.growth_failure(), registration);
  EXPECT_EQ(list.capacity(), 1);
  registration = absl::OkStatus();
  EXPECT_EQ(AllocateUpTo(list, 2).size(), 2);
  Destroy(std::move(list));
  EXPECT_THAT(deregistered, ElementsAre(2, 1));
}

TEST_F(RegisteredFreelist, GoesOnAfterAFailedDeregistration) {
  auto list = Must(Create({.initial = 1, .step = 1}));
  AllocateUpTo(list, 2);
  deregistration = absl::UnknownError("busy");
  Destroy(std::move(list));
  EXPECT_THAT(deregistered, ElementsAre(2, 1));
}

TEST(Freelist, HasNoRegistrationWithoutACallback) {
  auto list = Must(Freelist<Byte>::Create({.initial = 1}));
  EXPECT_EQ(list.Allocate().registration(), nullptr);
}

// The model is two plain stacks, and a count of the entries never yet handed out.
void CompareWithModel(uint32_t seed) {
  std::mt19937 random(seed);
  const PoolOptions options{
      .initial = 1 + random() % 9, .step = random() % 6, .maximum = random() % 40};
  const size_t maximum = options.maximum == 0 ? SIZE_MAX : options.maximum;
  auto list = Must(Freelist<uint64_t>::Create(options));
  Freelist<uint64_t>::Cache cache(list);

  size_t capacity = std::min(options.initial, maximum);
  std::set<uint64_t*> seen;
  std::vector<uint64_t*> shared;
  std::vector<uint64_t*> cached;
  std::map<uint64_t, Freelist<uint64_t>::Handle> held;
  for (int step = 0; step < 1000; ++step) {
    const bool through_cache = random() % 2 == 0;
    if (!held.empty() && random() % 100 < 47) {
      auto victim = held.extract(std::next(held.begin(), static_cast<int>(random() % held.size())));
      ASSERT_EQ(*victim.mapped(), victim.key());
      (through_cache ? cached : shared).push_back(victim.mapped().get());
      if (through_cache) cache.ReleaseOwn(std::move(victim.mapped()));
      continue;
    }
    const uint64_t stamp = uint64_t{seed} << 32 | static_cast<uint64_t>(step);
    auto handle = through_cache ? cache.Allocate(stamp) : list.Allocate(stamp);
    if (auto& stack = through_cache && !cached.empty() ? cached : shared; !stack.empty()) {
      ASSERT_EQ(handle.get(), stack.back());
      stack.pop_back();
    } else {
      if (seen.size() == capacity) capacity = std::min(capacity + options.step, maximum);
      ASSERT_EQ(static_cast<bool>(handle), seen.size() < capacity);
      ASSERT_TRUE(!handle || seen.insert(handle.get()).second);
    }
    ASSERT_EQ(list.capacity(), capacity);
    if (handle) held.emplace(stamp, std::move(handle));
  }
}

TEST(Freelist, AgreesWithAPlainModel) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    ASSERT_NO_FATAL_FAILURE(CompareWithModel(seed)) << "seed " << seed;
  }
}

TEST(Freelist, NeverGivesOneEntryToTwoThreads) {
  using Handle = Freelist<uint64_t>::Handle;
  auto list = Must(Freelist<uint64_t>::Create({.initial = 1, .step = 1}));
  std::mutex exchange_mutex;
  Handle exchange;
  const auto work = [&](uint32_t thread) {
    std::mt19937 random(thread);
    Freelist<uint64_t>::Cache cache(list);
    std::array<std::pair<Handle, uint64_t>, 3> held;
    for (uint64_t step = 0; step < 100000; ++step) {
      auto& [handle, stamp] = held[random() % held.size()];
      ASSERT_TRUE(!handle || *handle == stamp);
      if (const auto way = random() % 8; handle && way < 2) {
        cache.ReleaseOwn(std::move(handle));
      } else if (way == 2) {
        const std::lock_guard guard(exchange_mutex);
        std::swap(handle, exchange);
      }
      stamp = step * 8 + thread;
      handle = random() % 2 == 0 ? cache.Allocate(stamp) : list.Allocate(stamp);
    }
  };
  {
    std::array<std::jthread, 4> threads;
    for (uint32_t i = 0; i < threads.size(); ++i) threads[i] = std::jthread(work, i);
  }
  exchange = {};
  const size_t capacity = list.capacity();
  const auto all = AllocateUpTo(list, capacity);
  EXPECT_EQ(list.capacity(), capacity) << "an entry was lost";
}

}  // namespace
}  // namespace weft::test
