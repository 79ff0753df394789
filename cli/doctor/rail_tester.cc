#include "cli/doctor/rail_tester.h"

#include "cli/doctor/exercise.h"
#include "cli/doctor/packing.h"

namespace weft::doctor {
namespace {

// Extra time for the peer to kill a hung subprocess and report that.
constexpr Duration kSlack = std::chrono::seconds(15);

Reading LossOfWorker(const absl::Status& loss) {
  return {absl::IsDeadlineExceeded(loss) ? Reading::Outcome::kHung : Reading::Outcome::kCrashed,
          std::string(loss.message())};
}

}  // namespace

template <typename T>
absl::StatusOr<T> RailTester::Swap(const T& ours) {
  WEFT_RETURN_IF_ERROR(peer_.WriteText(Pack(ours)));
  return Unpack<T>(peer_.ReadText(LimitOfAnExercise(terms_) + kSlack));
}

absl::StatusOr<RailReport> RailTester::Test(const KeptNic& nic, const KeptNic& peer_nic) {
  const Opening ours = Open(nic.name);
  WEFT_ASSIGN_OR_RETURN(const Opening theirs, Swap(ours));
  RailReport rail{nic, peer_nic, ours.failure, theirs.failure};
  if (rail.works()) {
    rail.here = Run(theirs.handle);
    // Kills the subprocess at once, so that the peer need not wait for its idle timeout.
    if (!rail.works()) worker_->Kill();
    WEFT_ASSIGN_OR_RETURN(rail.there, Swap(rail.here));
  }
  if (!rail.works() && worker_ != nullptr) std::exchange(worker_, nullptr)->Kill();
  return rail;
}

// For each rail the parent sends a NIC's name and then the peer's handle. Returns when the parent
// closes the socket.
void RailTester::Work(driver::Line& parent) const {
  constexpr Duration kLongerThanAnyLimit = 3 * Terms::kLongestTimeout;
  const auto end = RailEnd::Start();
  for (;;) {
    const absl::StatusOr<std::string> nic = parent.ReadText(kLongerThanAnyLimit);
    if (!nic.ok()) return;
    const absl::StatusOr<std::string> own = end.ok() ? (*end)->Listen(*nic) : end.status();
    const Opening opening =
        own.ok()
            ? Opening{*own}
            : Opening{"", {Reading::Outcome::kCannotOpen, std::string(own.status().message())}};
    if (!parent.WriteText(Pack(opening)).ok()) return;
    const absl::StatusOr<std::string> handle = parent.ReadText(kLongerThanAnyLimit);
    if (!own.ok() || !handle.ok()) return;
    if (!parent.WriteText(Pack(Exercise(**end, *handle, goes_first_, terms_))).ok()) return;
  }
}

RailTester::Opening RailTester::Open(const std::string& nic) {
  if (worker_ == nullptr) {
    auto started = Worker::Start([this](driver::Line& parent) { Work(parent); });
    if (!started.ok()) return {"", LossOfWorker(started.status())};
    worker_ = *std::move(started);
  }
  worker_->Tell(nic);
  const absl::StatusOr<Opening> opening = Unpack<Opening>(worker_->Hear(terms_.timeout));
  return opening.ok() ? *opening : Opening{"", LossOfWorker(opening.status())};
}

Reading RailTester::Run(const std::string& handle) {
  worker_->Tell(handle);
  const absl::StatusOr<Reading> reading = Unpack<Reading>(worker_->Hear(LimitOfAnExercise(terms_)));
  return reading.ok() ? *reading : LossOfWorker(reading.status());
}

}  // namespace weft::doctor
