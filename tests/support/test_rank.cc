#include "tests/support/test_rank.h"

#include "tests/cuda/control.h"

namespace weft::test {
namespace {

class TestReferee final : public check::Referee {
 public:
  bool pedantic() const override { return true; }
  void Fail(const std::string& reason, check::Where where) override {
    Must(Annotate(testing::PrintToString(TakeWarnings()), absl::InternalError(reason)), where);
  }
  void Skip(const std::string& reason) override { throw Skipped(reason); }
  void Object(const std::string& reason) override { ADD_FAILURE() << reason; }
  void Await(const char*, absl::FunctionRef<bool()> condition, check::Where where) override {
    Eventually(condition, where);
  }
};

[[gnu::constructor]] void AppointReferee() {
  static constinit TestReferee referee;
  check::Referee::Appoint(referee);
}

std::unique_ptr<Plugin> LoadWeft(int version, int traffic_class) {
  auto plugin = Must(Plugin::Load(kPluginPath, version));
  if (IsSetTo("TEST_MEMORY", "gpu")) cuda::Driver();
  plugin->SetTrafficClass(traffic_class);
  return plugin;
}

}  // namespace

void Must(Result result, std::source_location where) { check::Succeed("the call", result, where); }

TestRank::TestRank(int version, int traffic_class)
    : Rank(LoadWeft(version, traffic_class)),
      memory_(IsSetTo("TEST_MEMORY", "gpu") ? Memory::kDmaBuf : Memory::kHost) {}

std::unique_ptr<check::Block> TestRank::NewBlock(size_t size) {
  return std::make_unique<Block>(size, memory_);
}

}  // namespace weft::test
