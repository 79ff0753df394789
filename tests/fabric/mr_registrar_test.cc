#include "fabric/ofi/mr_registrar.h"

#include <array>
#include <set>

#include "core/freelist.h"
#include "tests/support/fake_domain.h"
#include "tests/support/must.h"

namespace weft::test {
namespace {

using testing::HasSubstr;

class MrRegistrarTest : public testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<fabric::MemoryRegion>> Register(FakeDomain& domain) {
    return domain.registrar().Register(memory, FI_SEND | FI_RECV);
  }

  std::array<std::byte, 256> memory{};
};

std::vector<int> EveryMode() {
  std::vector<int> modes = {0};
  for (const int bit :
       {FI_MR_LOCAL, FI_MR_VIRT_ADDR, FI_MR_ALLOCATED, FI_MR_PROV_KEY, FI_MR_ENDPOINT}) {
    for (const int mode : std::vector(modes)) modes.push_back(mode | bit);
  }
  return modes;
}

TEST_F(MrRegistrarTest, RegistersInEveryMode) {
  for (const int mode : EveryMode()) {
    SCOPED_TRACE(mode);
    FakeDomain domain(mode);
    const auto first = Must(Register(domain));
    const auto second = Must(Register(domain));
    EXPECT_EQ(domain.RangeOf(*first).data(), memory.data());
    EXPECT_EQ(domain.RangeOf(*first).size(), memory.size());
    EXPECT_NE(first->key(), second->key());
    EXPECT_NE(first->key(), fabric::RemoteKey{FI_KEY_NOTAVAIL});
    EXPECT_EQ(first->RemoteAddressOf(&memory[10]),
              (mode & FI_MR_VIRT_ADDR) != 0 ? reinterpret_cast<uintptr_t>(&memory[10]) : 10);
    EXPECT_EQ(domain.registrar().local_access_needs_registration(), (mode & FI_MR_LOCAL) != 0);
    EXPECT_TRUE(first->Deregister().ok());
    EXPECT_EQ(domain.open_regions(), 1);
  }
}

TEST_F(MrRegistrarTest, KeysFitTheProviderAndAreNotReusedSoon) {
  FakeDomain domain(0, 1);
  std::set<fabric::RemoteKey> keys;
  for (int i = 0; i < 256; ++i) keys.insert(Must(Register(domain))->key());
  EXPECT_EQ(keys.size(), 256);

  std::vector<std::unique_ptr<fabric::MemoryRegion>> all(256);
  for (auto& mr : all) mr = Must(Register(domain));
  EXPECT_THAT(ErrorOf(Register(domain)), HasSubstr("every registration key is in use"));
  all.pop_back();
  EXPECT_TRUE(Register(domain).ok());
}

TEST_F(MrRegistrarTest, AFailedStepLeaksNeitherRegionNorKey) {
  FakeDomain domain(FI_MR_ENDPOINT, 1);
  for (int round = 0; round < 300; ++round) {
    for (const auto& [step, call] :
         {std::pair("register",
                    "fi_mr_regattr: Cannot allocate memory; is the locked-memory limit"),
          {"bind", "fi_mr_bind: "},
          {"enable", "fi_mr_enable: "}}) {
      domain.FailNext(step);
      ASSERT_THAT(ErrorOf(Register(domain)), HasSubstr(call));
    }
  }
  EXPECT_EQ(domain.open_regions(), 0);
}

TEST_F(MrRegistrarTest, ReportsAFailedClose) {
  FakeDomain domain(0);
  const auto mr = Must(Register(domain));
  domain.FailNext("close");
  EXPECT_THAT(ErrorOf(mr->Deregister()), HasSubstr("fi_close"));
}

TEST_F(MrRegistrarTest, OnlyBoundRegionsCloseBeforeTheEndpoint) {
  for (const int mode : {0, FI_MR_ENDPOINT}) {
    FakeDomain domain(mode);
    const auto mr = Must(Register(domain));
    domain.registrar().ReleaseEndpoint();
    EXPECT_EQ(domain.open_regions(), mode == 0 ? 1 : 0);
    EXPECT_FALSE(Register(domain).ok());
    EXPECT_TRUE(mr->Deregister().ok());
    EXPECT_EQ(domain.open_regions(), 0);
  }
}

TEST_F(MrRegistrarTest, AMessagePoolIsRegisteredOnlyIfTheProviderAsks) {
  for (const int mode : {0, FI_MR_LOCAL}) {
    FakeDomain domain(mode);
    auto pool = Must(Freelist<int>::Create(fabric::MessagePoolOptions(domain.registrar(), {1})));
    EXPECT_EQ(fabric::DescriptorOf(pool.Allocate()) != nullptr, mode != 0);
  }
}

}  // namespace
}  // namespace weft::test
