#include "tests/onesided/fixture.h"

#include <utility>

#include "core/env_injector.h"
#include "tests/cuda/control.h"

namespace weft::onesided {

TestRuntime::TestRuntime(const Environment& settings) {
  log_.SetSink([this](Severity severity, const std::string& text, Log::Location) {
    const std::lock_guard guard(mutex_);
    if (severity == Severity::kWarning) warnings_.push_back(text);
  });
  Environment environment = EnvInjector::UserEnvironment();
  for (const auto& [name, value] : settings) environment[name] = value;
  if (environment["WEFT_DISABLE_GDR"] == "0") cuda::Driver();
  // Static, because the process's environment may point into the injector's storage.
  static Log injector_log;
  static EnvInjector injector(injector_log);
  runtime_ = Must(Runtime::CreateForOneSided(environment, injector, log_));
}

std::unique_ptr<Transport> TestRuntime::Open(Transport::Options options,
                                             const std::vector<int>& nics) {
  options.device = nics.size() == 1 ? nics.front() : Must(runtime_->devices().Fuse(nics));
  return Must(Transport::Open(runtime_, options));
}

std::vector<std::string> TestRuntime::TakeWarnings() {
  const std::lock_guard guard(mutex_);
  return std::exchange(warnings_, {});
}

Peer& AddPeer(Transport& transport, const WorkerAddress& address) {
  return *Must(transport.AddPeers({&address, 1})).front();
}

TestRegion::TestRegion(Transport& owner, size_t size, AccessFlags flags, std::optional<int> gpu) {
  registered_ = (gpu ? cuda::Driver().Allocate(size, *gpu)
                     : pages_.emplace(Must(MappedPages::Map(size))).bytes())
                    .first(size);
  host_view_ = gpu ? cuda::Driver().HostViewOf(registered_) : registered_;
  region_ =
      Must(owner.Register(registered_, flags, gpu ? std::optional(GpuMemory{}) : std::nullopt));
  key_ = Must(Rkey::Unpack(region_->rkey.packed()));
}

TestRegion::~TestRegion() {
  if (!pages_) cuda::Driver().Free(registered_.data());
}

const absl::Status& CompletionRecord::Await(Transport& transport) {
  Eventually([&] {
    transport.Progress();
    return completed();
  });
  return status;
}

void CompletionRecord::OnCompletion(const Callback::Args& report) {
  CompletionRecord& completion = *static_cast<CompletionRecord*>(report.opaque[0]);
  EXPECT_FALSE(completion.completed_) << "an operation has ended twice";
  completion.status = report.status;
  completion.peer = &report.peer;
  completion.local = report.local;
  completion.region = report.region;
  completion.completed_ = true;
}

}  // namespace weft::onesided
