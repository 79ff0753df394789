#include "tests/seeded/stream.h"

#include <algorithm>
#include <set>

#include "tests/seeded/contents.h"

namespace weft::seeded {
namespace {

using onesided::Area;
using test::Must;

constexpr size_t kStaleSize = 32 * onesided::kKiB;
// Written over an operation's local and remote buffers once it has completed.
constexpr std::byte kNearPoison{0xa5};
constexpr std::byte kFarPoison{0x5a};

void MakeAreas(onesided::Transport& owner, const Layout& layout, std::deque<Area>& areas) {
  for (const Layout::Region& region : layout.regions) {
    areas.emplace_back(owner, region.size, onesided::kAllRights & ~onesided::kRemoteAtomic,
                       region.on_gpu() ? std::optional(kArenas[region.arena].gpu) : std::nullopt);
  }
}

std::vector<std::byte> CopyOf(std::span<const std::byte> bytes) {
  return {bytes.begin(), bytes.end()};
}

}  // namespace

Stream::Stream(const Needs& needs, sim::Dice& dice)
    : flow_(needs.flow),
      from_(needs.from),
      peer_(onesided::Add(needs.from, needs.to.card())),
      tag_(static_cast<onesided::Tag>(needs.index)),
      excuses_(needs.excuses),
      shared_(needs.shared),
      opposite_(needs.opposite),
      words_(needs.to, 8 * (1 + flow_.messages.size()), onesided::kRemoteAtomic),
      stale_(needs.to, kStaleSize) {
  const Flow& flow = flow_;
  Must(needs.to.Deregister(stale_.region()));
  Must(needs.to.SetHandler(tag_, {OnMessage, this}));
  MakeAreas(from_, flow.sent_from, near_);
  MakeAreas(needs.to, flow.received_into, far_);
  for (size_t i = 0; i < flow.messages.size(); ++i) {
    const auto kind = static_cast<Kind>(dice.UpTo(static_cast<uint64_t>(Kind::kSend)));
    const size_t size = std::min(
        flow.messages[i].size, kind == Kind::kSend ? onesided::kLargestSend - sizeof(i) : SIZE_MAX);
    const auto place = [&](const Layout& layout, const std::deque<Area>& areas) {
      return areas[layout.places[i].region].bytes().subspan(layout.places[i].offset, size);
    };
    const bool stale = needs.with_stale_keys && (kind <= Kind::kWeakPut || kind == Kind::kGet) &&
                       size != 0 && size <= kStaleSize && dice.Chance(0.2);
    const Step& step =
        steps_.emplace_back(Step{i, kind, stale, flow.messages[i].content,
                                 place(flow.sent_from, near_), place(flow.received_into, far_)});
    Fill(kind == Kind::kGet ? step.far : step.near, step.content);
  }
}

bool Stream::StartNext() {
  if (started_ == steps_.size() || started_ - successes_ - failures_ >= flow_.sender.depth) {
    return false;
  }
  Step& step = steps_[started_];
  shared_.used_stale_key |= step.stale;
  shared_.failed_put |= step.stale && step.puts();
  const absl::StatusOr<onesided::Outcome> outcome = Start(step);
  if (outcome.ok() && *outcome == onesided::Outcome::kBusy) return false;
  ++started_;
  step.stage = Stage::kStarted;
  if (step.kind == Kind::kSend) ++undelivered_;
  if (!outcome.ok() || *outcome == onesided::Outcome::kDone) End(step, outcome.status());
  return true;
}

absl::StatusOr<onesided::Outcome> Stream::Start(Step& step) {
  const Layout::Place here = flow_.sent_from.places[step.index];
  const Layout::Place there = flow_.received_into.places[step.index];
  onesided::Local local = near_[here.region].part(here.offset, step.near.size());
  const bool can_do_without_region =
      !local.region->on_gpu() && step.near.size() <= onesided::kEagerLimit;
  if (can_do_without_region && step.content % 2 == 0) local.region = nullptr;
  const onesided::Remote remote = step.stale ? stale_.at() : far_[there.region].at(there.offset);
  const onesided::Signal signal{words_.at(8 * (1 + step.index)), 1, step.strong()};
  const onesided::Callback done{OnEnd, {this, &step}};
  switch (step.kind) {
    case Kind::kPut:
      return from_.Put(peer_, local, remote, done);
    case Kind::kWeakPut:
    case Kind::kStrongPut:
      return from_.Put(peer_, local, remote, signal, done);
    case Kind::kStrongSignal:
      return from_.Raise(peer_, signal, done);
    case Kind::kGet:
      return from_.Get(peer_, local, remote, done);
    case Kind::kAdd:
      return from_.Apply(peer_, signal.word, {.operand = 1}, {}, done);
    case Kind::kFetchAdd:
      return from_.Apply(peer_, words_.at(), {.operand = 1},
                         {std::as_writable_bytes(std::span(&step.fetched, 1))}, done);
    case Kind::kSend:
      break;
  }
  onesided::Fragment fragment = from_.Prepare(sizeof(step.index), step.near);
  if (!fragment) return onesided::Outcome::kBusy;
  Emit(BytesOf(step.index), fragment.bytes().data());
  return from_.Send(peer_, tag_, std::move(fragment), done, {.priority = step.content % 2 == 0});
}

void Stream::OnEnd(const onesided::Callback::Report& report) {
  static_cast<Stream*>(report.opaque[0])->End(*static_cast<Step*>(report.opaque[1]), report.status);
}

void Stream::OnMessage(void* stream, onesided::Peer*, onesided::Tag, std::span<std::byte> message) {
  Stream& self = *static_cast<Stream*>(stream);
  std::span<const std::byte> body = message;
  Step& step = self.steps_.at(Must(Consume<size_t>(body)));
  EXPECT_TRUE(step.kind == Kind::kSend && ++step.arrivals == 1 && body.size() == step.near.size() &&
              Holds(body, step.content))
      << "message " << step.index << " is wrong, or has come twice";
  --self.undelivered_;
}

void Stream::End(Step& step, const absl::Status& status) {
  SCOPED_TRACE(testing::Message() << "stream " << int{tag_} << ", operation " << step.index
                                  << " of kind " << static_cast<int>(step.kind));
  ASSERT_EQ(step.stage, Stage::kStarted) << "it has ended twice";
  EXPECT_TRUE(!step.last_seen || std::ranges::equal(*step.last_seen, step.far));
  if (!status.ok()) {
    EXPECT_TRUE(OnFailure(step, status.code()))
        << "an error without a cause on connection " << int{tag_} << ": " << status;
    ++failures_;
  } else {
    EXPECT_FALSE(step.stale);
    EXPECT_TRUE(!step.puts() || Holds(step.far, step.content));
    EXPECT_TRUE(step.kind != Kind::kGet || Holds(step.near, step.content));
    EXPECT_TRUE(!step.raises_its_word() || WordOf(step) == 1);
    Poison(step.far, kFarPoison);
    step.last_seen.reset();
    ++successes_;
  }
  step.stage = status.ok() ? Stage::kSucceeded : Stage::kFailed;
  Poison(step.near, kNearPoison);
}

bool Stream::OnFailure(Step& step, absl::StatusCode code) {
  using enum absl::StatusCode;
  if (MayHaveLostPeer()) return true;
  if (code == kFailedPrecondition) return step.stale;
  if (code == kAborted) return step.strong() && shared_.failed_put;
  if (code != kUnavailable) return false;
  if ((step.puts() || step.kind == Kind::kGet) &&
      excuses_.ForRunningOutOfAttempts(tag_, Clock::now())) {
    shared_.failed_put |= step.puts();
    // The target has answered the write status query, so no earlier attempt can still land.
    step.last_seen = CopyOf(step.far);
    return true;
  }
  // A strong signal also guarantees earlier signals.
  shared_.failed_put |= step.raises_its_word();
  // A put's signal is sent only after its data has landed.
  return MayBeInDoubt(step) && Landed(step);
}

// A NIC atomic is never retried. A stale key causes an endpoint reset, as a fault does.
bool Stream::MayBeInDoubt(const Step& step) const {
  return !from_.atomics_agree_with_cpu() &&
         (step.raises_its_word() || step.kind == Kind::kFetchAdd) &&
         (excuses_.ForDelay(tag_) || shared_.used_stale_key || opposite_.used_stale_key);
}

bool Stream::Landed(const Step& step) const {
  return !step.puts() || step.stage == Stage::kSucceeded || Holds(step.far, step.content);
}

void Stream::Flush() {
  const absl::Status status = from_.Flush(&peer_);
  EXPECT_TRUE(status.ok() || MayHaveLostPeer()) << status;
  if (!status.ok()) return;
  for (const Step& step : std::span(steps_).first(started_)) {
    if (step.stage != Stage::kStarted) continue;
    EXPECT_TRUE(Landed(step) && (!step.raises_its_word() || WordOf(step) == 1) &&
                (step.kind != Kind::kGet || Holds(step.near, step.content)))
        << "a flush has not waited for operation " << step.index;
  }
}

void Stream::CheckSignals() {
  for (Step& step : std::span(steps_).first(started_)) {
    if (!step.signals() || step.signal_seen || WordOf(step) == 0) continue;
    step.signal_seen = true;
    EXPECT_TRUE(Landed(step)) << "signal " << step.index << " has overtaken its data";
    for (const Step& earlier : std::span(steps_).first(step.strong() ? step.index : 0)) {
      EXPECT_TRUE(earlier.stale || Landed(earlier))
          << "the strong signal " << step.index << " has overtaken put " << earlier.index;
    }
  }
}

void Stream::OnTargetClosed() {
  last_words_ = CopyOf(words_.bytes());
  for (Step& step : steps_) {
    if (step.stage != Stage::kSucceeded && !step.last_seen) step.last_seen = CopyOf(step.far);
  }
}

bool Stream::finished() const {
  return successes_ + failures_ == steps_.size() && (undelivered_ == 0 || MayHaveLostPeer());
}

void Stream::AuditPlaces(const Step& step) const {
  EXPECT_TRUE(IsPoisoned(step.near, kNearPoison)) << "a byte has landed here after the end";
  EXPECT_TRUE(step.stage != Stage::kSucceeded || IsPoisoned(step.far, kFarPoison))
      << "a byte has landed at the target after the end";
  EXPECT_TRUE(!step.last_seen || std::ranges::equal(*step.last_seen, step.far))
      << "a byte has landed after the last attempt, or after the target had closed";
  EXPECT_TRUE(step.far.size() < 8 || !IsPoisoned(step.far.last(8), kNearPoison))
      << "the source was read after the end";
}

void Stream::Audit() {
  CheckSignals();
  EXPECT_TRUE(IsPoisoned(stale_.bytes(), {}));
  EXPECT_TRUE(last_words_ == CopyOf(words_.bytes()));
  std::set<uint64_t> fetched;
  size_t fetches_started = 0;
  for (const Step& step : std::span(steps_).first(started_)) {
    SCOPED_TRACE(testing::Message() << "stream " << int{tag_} << ", operation " << step.index);
    EXPECT_NE(step.stage, Stage::kStarted) << "it has never ended";
    EXPECT_LE(WordOf(step), step.raises_its_word() && !step.stale ? 1U : 0U);
    AuditPlaces(step);
    if (step.kind != Kind::kFetchAdd) continue;
    ++fetches_started;
    if (step.stage != Stage::kSucceeded) continue;
    EXPECT_TRUE(step.fetched < words_.word(0) && fetched.insert(step.fetched).second);
  }
  EXPECT_LE(words_.word(0), fetches_started) << "an atomic was applied twice";
}

std::string Stream::Describe() const {
  std::string text = absl::StrCat("stream ", tag_, ": ", started_, " of ", steps_.size(),
                                  " started, ", undelivered_, " messages to come; under way:");
  for (const Step& step : steps_) {
    if (step.stage != Stage::kStarted) continue;
    absl::StrAppend(&text, " ", step.index, " (kind ", step.kind, ", ", step.near.size(), " B)");
  }
  return text;
}

}  // namespace weft::seeded
