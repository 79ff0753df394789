#include "tests/onesided/rig.h"

#include <utility>

#include "core/publisher.h"
#include "tests/cuda/control.h"

namespace weft::onesided {

Site::Site(const Environment& settings) {
  log_.SetSink([this](Severity severity, const std::string& text, Log::Where) {
    const std::lock_guard guard(mutex_);
    if (severity == Severity::kWarning) warnings_.push_back(text);
  });
  Environment environment = Publisher::UsersEnvironment();
  for (const auto& [name, value] : settings) environment[name] = value;
  if (environment["WEFT_DISABLE_GDR"] == "0") cuda::Driver();
  // Static, because the process's environment may point into the injector's storage.
  static Log publishers_log;
  static Publisher publisher(publishers_log);
  node_ = Must(Node::CreateForOneSided(environment, publisher, log_));
}

std::unique_ptr<Transport> Site::Open(Transport::Options options, const std::vector<int>& nics) {
  options.device = nics.size() == 1 ? nics.front() : Must(node_->devices().Fuse(nics));
  return Must(Transport::Open(node_, options));
}

std::vector<std::string> Site::TakeWarnings() {
  const std::lock_guard guard(mutex_);
  return std::exchange(warnings_, {});
}

Peer& Add(Transport& transport, const Card& card) {
  return *Must(transport.AddPeers({&card, 1})).front();
}

Area::Area(Transport& owner, size_t size, Rights rights, std::optional<int> gpu) {
  own_ =
      (gpu ? cuda::Driver().Allocate(size, *gpu) : pages_.emplace(Must(Pages::Map(size))).bytes())
          .first(size);
  twin_ = gpu ? cuda::Driver().TwinOf(own_) : own_;
  region_ = Must(owner.Register(own_, rights, gpu ? std::optional(GpuMemory{}) : std::nullopt));
  key_ = Must(Key::Unpack(region_->key.packed()));
}

Area::~Area() {
  if (!pages_) cuda::Driver().Free(own_.data());
}

const absl::Status& Ending::Await(Transport& transport) {
  Eventually([&] {
    transport.Progress();
    return came();
  });
  return status;
}

void Ending::Note(const Callback::Report& report) {
  Ending& ending = *static_cast<Ending*>(report.opaque[0]);
  EXPECT_FALSE(ending.came_) << "an operation has ended twice";
  ending.status = report.status;
  ending.peer = &report.peer;
  ending.local = report.local;
  ending.region = report.region;
  ending.came_ = true;
}

}  // namespace weft::onesided
