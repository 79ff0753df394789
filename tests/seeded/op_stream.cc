#include "tests/seeded/op_stream.h"

#include <algorithm>
#include <set>

#include "tests/seeded/pattern.h"

namespace weft::seeded {
namespace {

using onesided::TestRegion;
using test::Must;

constexpr size_t kStaleSize = 32 * onesided::kKiB;
// Written over an operation's local and remote buffers once it has completed.
constexpr std::byte kLocalPoison{0xa5};
constexpr std::byte kRemotePoison{0x5a};

void CreateRegions(onesided::Transport& owner, const Layout& layout,
                   std::deque<TestRegion>& regions) {
  for (const Layout::Region& region : layout.regions) {
    regions.emplace_back(owner, region.size, onesided::kAllAccess & ~onesided::kRemoteAtomic,
                         region.on_gpu() ? std::optional(kArenas[region.arena].gpu) : std::nullopt);
  }
}

std::vector<std::byte> CopyOf(std::span<const std::byte> bytes) {
  return {bytes.begin(), bytes.end()};
}

}  // namespace

OpStream::OpStream(const Params& params, sim::Rng& rng)
    : flow_(params.flow),
      from_(params.from),
      peer_(onesided::AddPeer(params.from, params.to.worker_address())),
      tag_(static_cast<onesided::Tag>(params.index)),
      expected_errors_(params.expected_errors),
      shared_(params.shared),
      reverse_(params.reverse),
      atomic_words_(params.to, 8 * (1 + flow_.messages.size()), onesided::kRemoteAtomic),
      stale_region_(params.to, kStaleSize) {
  const Flow& flow = flow_;
  Must(params.to.Deregister(stale_region_.region()));
  Must(params.to.SetHandler(tag_, {OnMessage, this}));
  CreateRegions(from_, flow.sent_from, local_regions_);
  CreateRegions(params.to, flow.received_into, remote_regions_);
  for (size_t i = 0; i < flow.messages.size(); ++i) {
    const auto kind = static_cast<Kind>(rng.UpTo(static_cast<uint64_t>(Kind::kSend)));
    const size_t size = std::min(flow.messages[i].size,
                                 kind == Kind::kSend ? onesided::kMaxAmSize - sizeof(i) : SIZE_MAX);
    const auto buffer_in = [&](const Layout& layout, const std::deque<TestRegion>& regions) {
      return regions[layout.locations[i].region].bytes().subspan(layout.locations[i].offset, size);
    };
    const bool stale = params.with_stale_keys && (kind <= Kind::kWeakPut || kind == Kind::kGet) &&
                       size != 0 && size <= kStaleSize && rng.Chance(0.2);
    const Op& op = ops_.emplace_back(Op{i, kind, stale, flow.messages[i].pattern_id,
                                        buffer_in(flow.sent_from, local_regions_),
                                        buffer_in(flow.received_into, remote_regions_)});
    FillPattern(kind == Kind::kGet ? op.remote : op.local, op.pattern_id);
  }
}

bool OpStream::StartNext() {
  if (started_ == ops_.size() || started_ - successes_ - failures_ >= flow_.sender.depth) {
    return false;
  }
  Op& op = ops_[started_];
  shared_.used_stale_key |= op.stale;
  shared_.failed_put |= op.stale && op.puts();
  const absl::StatusOr<onesided::Outcome> outcome = Start(op);
  if (outcome.ok() && *outcome == onesided::Outcome::kBusy) return false;
  ++started_;
  op.stage = Stage::kStarted;
  if (op.kind == Kind::kSend) ++undelivered_;
  if (!outcome.ok() || *outcome == onesided::Outcome::kDone) Complete(op, outcome.status());
  return true;
}

absl::StatusOr<onesided::Outcome> OpStream::Start(Op& op) {
  const Layout::Location local_location = flow_.sent_from.locations[op.index];
  const Layout::Location remote_location = flow_.received_into.locations[op.index];
  onesided::Local local =
      local_regions_[local_location.region].part(local_location.offset, op.local.size());
  const bool mr_is_optional = !local.region->on_gpu() && op.local.size() <= onesided::kEagerLimit;
  if (mr_is_optional && op.pattern_id % 2 == 0) local.region = nullptr;
  const onesided::Remote remote =
      op.stale ? stale_region_.at()
               : remote_regions_[remote_location.region].at(remote_location.offset);
  const onesided::Signal signal{atomic_words_.at(8 * (1 + op.index)), 1, op.strong()};
  const onesided::Callback done{OnCompletion, {this, &op}};
  switch (op.kind) {
    case Kind::kPut:
      return from_.Put(peer_, local, remote, done);
    case Kind::kWeakPut:
    case Kind::kStrongPut:
      return from_.Put(peer_, local, remote, signal, done);
    case Kind::kStrongSignal:
      return from_.PostSignal(peer_, signal, done);
    case Kind::kGet:
      return from_.Get(peer_, local, remote, done);
    case Kind::kAdd:
      return from_.PostAtomic(peer_, signal.word, {.operand = 1}, {}, done);
    case Kind::kFetchAdd:
      return from_.PostAtomic(peer_, atomic_words_.at(), {.operand = 1},
                              {std::as_writable_bytes(std::span(&op.fetched, 1))}, done);
    case Kind::kSend:
      break;
  }
  onesided::Fragment fragment = from_.Prepare(sizeof(op.index), op.local);
  if (!fragment) return onesided::Outcome::kBusy;
  WriteBytes(BytesOf(op.index), fragment.bytes().data());
  return from_.Send(peer_, tag_, std::move(fragment), done, {.priority = op.pattern_id % 2 == 0});
}

void OpStream::OnCompletion(const onesided::Callback::Args& report) {
  static_cast<OpStream*>(report.opaque[0])
      ->Complete(*static_cast<Op*>(report.opaque[1]), report.status);
}

void OpStream::OnMessage(void* stream, onesided::Peer*, onesided::Tag,
                         std::span<std::byte> message) {
  OpStream& self = *static_cast<OpStream*>(stream);
  std::span<const std::byte> body = message;
  Op& op = self.ops_.at(Must(ReadPod<size_t>(body)));
  EXPECT_TRUE(op.kind == Kind::kSend && ++op.arrivals == 1 && body.size() == op.local.size() &&
              MatchesPattern(body, op.pattern_id))
      << "message " << op.index << " is wrong, or has come twice";
  --self.undelivered_;
}

void OpStream::Complete(Op& op, const absl::Status& status) {
  SCOPED_TRACE(testing::Message() << "stream " << int{tag_} << ", operation " << op.index
                                  << " of kind " << static_cast<int>(op.kind));
  ASSERT_EQ(op.stage, Stage::kStarted) << "the operation completed twice";
  EXPECT_TRUE(!op.remote_snapshot || std::ranges::equal(*op.remote_snapshot, op.remote));
  if (!status.ok()) {
    EXPECT_TRUE(AcceptFailure(op, status.code()))
        << "an error without a cause on connection " << int{tag_} << ": " << status;
    ++failures_;
  } else {
    EXPECT_FALSE(op.stale);
    EXPECT_TRUE(!op.puts() || MatchesPattern(op.remote, op.pattern_id));
    EXPECT_TRUE(op.kind != Kind::kGet || MatchesPattern(op.local, op.pattern_id));
    EXPECT_TRUE(!op.increments_word() || WordOf(op) == 1);
    Poison(op.remote, kRemotePoison);
    op.remote_snapshot.reset();
    ++successes_;
  }
  op.stage = status.ok() ? Stage::kSucceeded : Stage::kFailed;
  Poison(op.local, kLocalPoison);
}

bool OpStream::AcceptFailure(Op& op, absl::StatusCode code) {
  using enum absl::StatusCode;
  if (MayHaveLostPeer()) return true;
  if (code == kFailedPrecondition) return op.stale;
  if (code == kAborted) return op.strong() && shared_.failed_put;
  if (code != kUnavailable) return false;
  if ((op.puts() || op.kind == Kind::kGet) &&
      expected_errors_.ForRetryExhaustion(tag_, Clock::now())) {
    shared_.failed_put |= op.puts();
    // The target has answered the write status query, so no earlier attempt can still land.
    op.remote_snapshot = CopyOf(op.remote);
    return true;
  }
  // A strong signal also guarantees earlier signals.
  shared_.failed_put |= op.increments_word();
  // A put's signal is sent only after its data has landed.
  return MayBeUnconfirmed(op) && HasLanded(op);
}

// A NIC atomic is never retried. A stale key causes an endpoint reset, as a fault does.
bool OpStream::MayBeUnconfirmed(const Op& op) const {
  return !from_.atomics_coherent_with_cpu() &&
         (op.increments_word() || op.kind == Kind::kFetchAdd) &&
         (expected_errors_.ForDelay(tag_) || shared_.used_stale_key || reverse_.used_stale_key);
}

bool OpStream::HasLanded(const Op& op) const {
  return !op.puts() || op.stage == Stage::kSucceeded || MatchesPattern(op.remote, op.pattern_id);
}

void OpStream::Flush() {
  const absl::Status status = from_.Flush(&peer_);
  EXPECT_TRUE(status.ok() || MayHaveLostPeer()) << status;
  if (!status.ok()) return;
  for (const Op& op : std::span(ops_).first(started_)) {
    if (op.stage != Stage::kStarted) continue;
    EXPECT_TRUE(HasLanded(op) && (!op.increments_word() || WordOf(op) == 1) &&
                (op.kind != Kind::kGet || MatchesPattern(op.local, op.pattern_id)))
        << "a flush has not waited for operation " << op.index;
  }
}

void OpStream::CheckSignals() {
  for (Op& op : std::span(ops_).first(started_)) {
    if (!op.signals() || op.signal_seen || WordOf(op) == 0) continue;
    op.signal_seen = true;
    EXPECT_TRUE(HasLanded(op)) << "signal " << op.index << " has overtaken its data";
    for (const Op& earlier : std::span(ops_).first(op.strong() ? op.index : 0)) {
      EXPECT_TRUE(earlier.stale || HasLanded(earlier))
          << "the strong signal " << op.index << " has overtaken put " << earlier.index;
    }
  }
}

void OpStream::OnTargetClosed() {
  words_snapshot_ = CopyOf(atomic_words_.bytes());
  for (Op& op : ops_) {
    if (op.stage != Stage::kSucceeded && !op.remote_snapshot)
      op.remote_snapshot = CopyOf(op.remote);
  }
}

bool OpStream::finished() const {
  return successes_ + failures_ == ops_.size() && (undelivered_ == 0 || MayHaveLostPeer());
}

void OpStream::VerifyBuffers(const Op& op) const {
  EXPECT_TRUE(IsPoisoned(op.local, kLocalPoison)) << "a byte has landed here after the end";
  EXPECT_TRUE(op.stage != Stage::kSucceeded || IsPoisoned(op.remote, kRemotePoison))
      << "a byte has landed at the target after the end";
  EXPECT_TRUE(!op.remote_snapshot || std::ranges::equal(*op.remote_snapshot, op.remote))
      << "a byte has landed after the last attempt, or after the target had closed";
  EXPECT_TRUE(op.remote.size() < 8 || !IsPoisoned(op.remote.last(8), kLocalPoison))
      << "the source was read after the end";
}

void OpStream::VerifyFinalState() {
  CheckSignals();
  EXPECT_TRUE(IsPoisoned(stale_region_.bytes(), {}));
  EXPECT_TRUE(words_snapshot_ == CopyOf(atomic_words_.bytes()));
  std::set<uint64_t> fetched;
  size_t fetches_started = 0;
  for (const Op& op : std::span(ops_).first(started_)) {
    SCOPED_TRACE(testing::Message() << "stream " << int{tag_} << ", operation " << op.index);
    EXPECT_NE(op.stage, Stage::kStarted) << "the operation never completed";
    EXPECT_LE(WordOf(op), op.increments_word() && !op.stale ? 1U : 0U);
    VerifyBuffers(op);
    if (op.kind != Kind::kFetchAdd) continue;
    ++fetches_started;
    if (op.stage != Stage::kSucceeded) continue;
    EXPECT_TRUE(op.fetched < atomic_words_.word(0) && fetched.insert(op.fetched).second);
  }
  EXPECT_LE(atomic_words_.word(0), fetches_started) << "an atomic was applied twice";
}

std::string OpStream::Describe() const {
  std::string text = absl::StrCat("stream ", tag_, ": ", started_, " of ", ops_.size(),
                                  " started, ", undelivered_, " messages to come; under way:");
  for (const Op& op : ops_) {
    if (op.stage != Stage::kStarted) continue;
    absl::StrAppend(&text, " ", op.index, " (kind ", op.kind, ", ", op.local.size(), " B)");
  }
  return text;
}

}  // namespace weft::seeded
