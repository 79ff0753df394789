// FI_PROVIDER=efa allows efa and efa-direct, so TEST_PROVIDER names the one that a run expects.

#include <cstdlib>

#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): no thread sets any.
std::string WordsForProvider() {
  if (const char* exact = std::getenv("TEST_PROVIDER"))
    return absl::StrCat("provider ", exact, IsSetTo("FI_PROVIDER", "efa") ? "," : "");
  return absl::StrCat("provider ", absl::NullSafeStringView(std::getenv("FI_PROVIDER")));
}
// NOLINTEND(concurrency-mt-unsafe)

TEST(Provider, IsTheOneThatThisRunIsFor) {
  TakeRemarks();
  const TestRank rank;
  EXPECT_THAT(TakeRemarks(), testing::Contains(testing::HasSubstr(WordsForProvider())));
}

}  // namespace
}  // namespace weft::test
