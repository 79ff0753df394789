#include "tests/nccl/kernels/launch.h"

#include <array>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/check.h"
#include "tests/nccl/kernels/schedules.h"

namespace weft::nccl_rig {
namespace {

// Offsets in ncclDevKernelArgs, which starts with the communicator's address. Batches follow it,
// and then the work structs.
constexpr size_t kChannelMaskAt = 8;
constexpr size_t kWorkIsElsewhereAt = 16;
constexpr size_t kBatchesAt = 32;
constexpr size_t kBatchSize = 16;

// Offsets in ncclKernelComm, which starts with the local rank.
constexpr size_t kRankCountAt = 4;
constexpr size_t kBufferSizesAt = 16;

// ncclDevChannel starts with the address of its table of peers.
constexpr size_t kChannelSize = 368;
constexpr size_t kRingPreviousAt = 8;
constexpr size_t kRingNextAt = 12;
constexpr size_t kMostChildren = 3;

// A peer's four connections, in the order of their ncclConnInfo structs.
enum class Use : size_t { kCollectiveSend, kMessageSend, kCollectiveReceive, kMessageReceive };
constexpr size_t kConnectionSize = 152;

// Offsets in ncclDevWorkP2p. Each field is a pair, with the send's value before the receive's.
constexpr size_t kMessageWorkSize = 48;
constexpr size_t kAddressesAt = 0;
constexpr size_t kSizesAt = 16;
constexpr size_t kPeersAt = 32;
constexpr size_t kPartCountsAt = 42;
constexpr size_t kChunksAt = 44;
// These fields are shared by the send and the receive.
constexpr size_t kMessageChannelsAt = 40;
constexpr size_t kFirstChannelAt = 41;
constexpr size_t kMessageFlagsAt = 46;
constexpr size_t kLargestZeroCopyMessage = size_t{1} << 30;

// The table of functions has a row for each algorithm and protocol of each type and operator.
// Sums come first, and tree and ring are the first two algorithms.
constexpr size_t kProtocols = 3;
constexpr size_t kRowsPerType = 6 * kProtocols;
constexpr size_t kUint32 = 3;

constexpr std::array<std::string_view, kProtocols> kProtocolNames = {"LL", "LL128", "Simple"};
// The unit of a collective's chunk size.
constexpr std::array<size_t, kProtocols> kGrains = {16, 1920, 512};

uint64_t Bits(uint64_t word, size_t first, size_t count) {
  return word >> first & ((uint64_t{1} << count) - 1);
}

size_t Byte(const std::byte* record, size_t offset) { return Field<uint8_t>(record, offset); }

// `code` is an 8-bit floating-point number with three bits of fraction.
size_t ChunkSizeFrom(size_t code) { return code < 8 ? code : (8 + code % 8) << (code / 8 - 1); }

size_t Reversed(size_t value, size_t power_of_two) {
  size_t reversed = 0;
  for (size_t bit = 1; bit < power_of_two; bit *= 2) reversed = reversed * 2 + value / bit % 2;
  return reversed;
}

// Turns the work of one channel into stages.
struct ChannelDecoder {
  std::deque<Stage> Decode(std::span<const std::byte> arguments, size_t batch_index) {
    std::deque<Stage> stages;
    for (bool continues_stage = false;;) {
      const std::byte* batch = &arguments[kBatchesAt + batch_index * kBatchSize];
      const auto header = Field<uint32_t>(batch, 0);
      const bool has_messages = Bits(header, 15, 2) == 0;
      const size_t function = Bits(header, 17, static_cast<size_t>(layout.function_bits));
      const size_t work_size = has_messages ? kMessageWorkSize : layout.collective_size;
      if (has_messages && !continues_stage) stages.emplace_back();
      for (auto left = Field<uint64_t>(batch, 8); left != 0; left &= left - 1) {
        const auto index = static_cast<size_t>(std::countr_zero(left));
        const std::byte* work = &arguments[Field<uint32_t>(batch, 4) + index * work_size];
        has_messages ? AddMessages(work, stages.back())
                     : AddAllReduce(work, function, stages.emplace_back());
      }
      const size_t distance_to_next = Bits(header, 0, 14);
      if (distance_to_next == 0) return stages;
      batch_index += distance_to_next;
      continues_stage = Bits(header, 14, 1) != 0;
    }
  }

  void AddAllReduce(const std::byte* work, size_t function, Stage& stage) {
    const auto known =
        functions.subspan(layout.first_all_reduce_row + kUint32 * kRowsPerType, 2 * kProtocols);
    const auto row =
        static_cast<size_t>(std::ranges::find(known, static_cast<int>(function)) - known.begin());
    Check(row < known.size(),
          "a collective is a ring or tree all-reduce that sums 32-bit integers");
    const bool is_tree = row < kProtocols;
    const size_t protocol = row % kProtocols;
    kinds.insert(absl::StrCat(is_tree ? "tree " : "ring ", kProtocolNames[protocol]));

    const Task::Plan buffers{.input = Field<std::byte*>(work, layout.collective_output + 8),
                             .output = Field<std::byte*>(work, layout.collective_output)};
    const Share share = ShareOf(work, kGrains[protocol]);
    Usage usage = UsageOf(static_cast<Protocol>(protocol));
    if (is_tree) return AddTree(buffers, share, usage, stage);
    usage.registered = Bits(Byte(work, 3), 2, 1) != 0;
    AddRing(buffers, share, usage, stage);
  }

  // The first channel, the middle channels and the last each have their own count and chunk size.
  Share ShareOf(const std::byte* work, size_t grain) const {
    const size_t first = Byte(work, 0);
    const size_t kind = number == first ? 0 : number == Byte(work, 1) ? 2 : 1;
    const auto size = [&](size_t of_kind) {
      return Field<size_t>(work, layout.collective_counts + 8 * of_kind) * sizeof(uint32_t);
    };
    return {
        .offset = kind == 0 ? 0 : size(0) + (number - first - 1) * size(1),
        .size = size(kind),
        .chunk = grain * Bits(Field<uint64_t>(work, layout.collective_counts + 24), 21 * kind, 21)};
  }

  void AddRing(Task::Plan plan, Share share, Usage usage, Stage& stage) {
    plan.transfers = RingAllReduce(share, Field<uint32_t>(communicator, kRankCountAt),
                                   Field<uint32_t>(channel, layout.ring_position));
    if (usage.protocol == Protocol::kSimple) {
      usage.steps_per_message = 2;
      usage.first_step_multiple = 4;
      plan.transfers = InHalves(plan.transfers, usage.buffer_size / 4);
    }
    plan.sources.push_back(
        Connect(Field<int>(channel, kRingPreviousAt), Use::kCollectiveReceive, usage));
    plan.targets.push_back(Connect(Field<int>(channel, kRingNextAt), Use::kCollectiveSend, usage));
    stage.emplace_back(memory, std::move(plan));
  }

  // Partial sums go up the tree while reduced chunks come down. The root does both in one task.
  void AddTree(const Task::Plan& buffers, Share share, const Usage& usage, Stage& stage) {
    Task::Plan up = buffers;
    Task::Plan down = buffers;
    const int parent = Field<int>(channel, layout.tree_parent);
    for (size_t i = 1; i <= kMostChildren; ++i) {
      const int child = Field<int>(channel, layout.tree_parent + i * sizeof(int));
      if (child < 0) break;
      up.sources.push_back(Connect(child, Use::kCollectiveReceive, usage));
      (parent < 0 ? up : down).targets.push_back(Connect(child, Use::kCollectiveSend, usage));
    }
    constexpr unsigned kForward = Transfer::kFromPeers | Transfer::kToPeers;
    if (parent < 0) {
      up.transfers = ChunkByChunk(share, kForward | Transfer::kFromInput | Transfer::kToOutput);
    } else {
      up.targets.push_back(Connect(parent, Use::kCollectiveSend, usage));
      up.transfers = ChunkByChunk(share, kForward | Transfer::kFromInput);
      down.sources.push_back(Connect(parent, Use::kCollectiveReceive, usage));
      down.transfers = ChunkByChunk(share, kForward | Transfer::kToOutput);
      stage.emplace_back(memory, std::move(down));
    }
    stage.emplace_back(memory, std::move(up));
  }

  void AddMessages(const std::byte* work, Stage& stage) {
    const size_t channels = Byte(work, kMessageChannelsAt);
    size_t part = (number + channels - Byte(work, kFirstChannelAt) % channels) % channels;
    if (layout.reversed_parts) part = Reversed(part, channels);
    const bool is_local = Field<int>(work, kPeersAt) == Field<int>(communicator, 0);

    for (const size_t side : {0UL, 1UL}) {
      const size_t parts = Byte(work, kPartCountsAt + side);
      if (part >= parts || (is_local && side == 1)) continue;
      const size_t flags = Byte(work, kMessageFlagsAt);
      Usage usage = UsageOf(Bits(flags, side, 1) != 0 ? Protocol::kLl : Protocol::kSimple);
      usage.registered = Bits(flags, 2 + side, 1) != 0;
      const size_t chunk = usage.registered || is_local
                               ? kLargestZeroCopyMessage
                               : ChunkSizeFrom(Byte(work, kChunksAt + side));
      const Share share =
          PartOfMessage(Field<size_t>(work, kSizesAt + 8 * side), parts, part, chunk);
      const int peer = Field<int>(work, kPeersAt + sizeof(int) * side);
      Task::Plan plan{.input = Field<std::byte*>(work, kAddressesAt),
                      .output = Field<std::byte*>(work, kAddressesAt + 8)};
      if (is_local) {
        plan.transfers = ChunkByChunk(share, Transfer::kFromInput | Transfer::kToOutput);
      } else if (side == 0) {
        plan.targets.push_back(Connect(peer, Use::kMessageSend, usage));
        plan.transfers = ChunkByChunk(share, Transfer::kFromInput | Transfer::kToPeers);
        kinds.insert(absl::StrCat("send ", kProtocolNames[static_cast<size_t>(usage.protocol)]));
      } else {
        plan.sources.push_back(Connect(peer, Use::kMessageReceive, usage));
        plan.transfers = ChunkByChunk(share, Transfer::kFromPeers | Transfer::kToOutput);
      }
      stage.emplace_back(memory, std::move(plan));
    }
  }

  Usage UsageOf(Protocol protocol) const {
    const size_t at = kBufferSizesAt + static_cast<size_t>(protocol) * sizeof(int);
    return {protocol, Field<uint32_t>(communicator, at)};
  }

  Connection Connect(int peer, Use use, const Usage& usage) const {
    const std::byte* peers = memory.View(Field<std::byte*>(channel, 0));
    std::byte* records =
        memory.View(Field<std::byte*>(peers, static_cast<size_t>(peer) * sizeof(void*)));
    return {layout, memory, records + static_cast<size_t>(use) * kConnectionSize, usage};
  }

  const Layout& layout;
  std::span<const int> functions;
  Memory& memory;
  const std::byte* communicator;
  const std::byte* channel;
  size_t number;
  std::set<std::string>& kinds;
};

}  // namespace

Launch Launch::Decode(std::span<const std::byte> arguments, const Layout& layout,
                      std::span<const int> functions, Memory& memory) {
  Check(Byte(arguments.data(), kWorkIsElsewhereAt) == 0, "a kernel's work fits its arguments");
  const std::byte* communicator = memory.View(Field<std::byte*>(arguments.data(), 0));
  const std::byte* channels = memory.View(Field<std::byte*>(communicator, layout.channels));
  Launch launch;
  launch.abort_flag =
      reinterpret_cast<uint32_t*>(memory.View(Field<std::byte*>(communicator, layout.abort_flag)));
  // The batch array starts with each channel's first batch, in channel order.
  for (auto left = Field<uint64_t>(arguments.data(), kChannelMaskAt); left != 0; left &= left - 1) {
    const auto number = static_cast<size_t>(std::countr_zero(left));
    ChannelDecoder decoder{
        layout, functions,   memory, communicator, channels + number * kChannelSize,
        number, launch.kinds};
    launch.channels.push_back(decoder.Decode(arguments, launch.channels.size()));
  }
  return launch;
}

}  // namespace weft::nccl_rig
