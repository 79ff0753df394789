// FI_PROVIDER=efa allows efa and efa-direct, so TEST_PROVIDER names the one that a run expects.

#include <cstdlib>

#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): no thread sets any.
std::string ExpectedProviderText() {
  if (const char* exact = std::getenv("TEST_PROVIDER"))
    return absl::StrCat("provider ", exact, EnvEquals("FI_PROVIDER", "efa") ? "," : "");
  return absl::StrCat("provider ", absl::NullSafeStringView(std::getenv("FI_PROVIDER")));
}
// NOLINTEND(concurrency-mt-unsafe)

TEST(Provider, IsTheOneThatThisRunIsFor) {
  TakeInfoLogs();
  const TestRank rank;
  EXPECT_THAT(TakeInfoLogs(), testing::Contains(testing::HasSubstr(ExpectedProviderText())));
}

}  // namespace
}  // namespace weft::test
