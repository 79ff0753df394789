// Deregisters and registers one of many live MRs, through the MR cache and a real provider.

#include <benchmark/benchmark.h>

#include <optional>
#include <random>
#include <vector>

#include "core/status.h"
#include "fabric/discovery.h"
#include "fabric/rail.h"
#include "fabric/region_cache.h"

namespace weft::fabric {
namespace {

absl::Status Churn(benchmark::State& state) {
  Log log;
  WEFT_ASSIGN_OR_RETURN(Settings settings, ReadSettings(ReadProcessEnvironment(), log));
  settings.fi_tcp_iface = "lo";
  WEFT_ASSIGN_OR_RETURN(const Library library, Library::Open(settings.libfabric));
  WEFT_ASSIGN_OR_RETURN(const Inventory inventory, Discover(library, settings));
  WEFT_ASSIGN_OR_RETURN(const auto rail, Rail::Open(library, inventory.nics.front(),
                                                    Rail::Endpoints::kOne, settings, log));

  const size_t page = Pages::PageSize();
  const auto regions = static_cast<size_t>(state.range(0));
  WEFT_ASSIGN_OR_RETURN(const Pages pages, Pages::Map(regions * page));
  RegionCache cache(rail->data().registrar(), FI_SEND | FI_RECV, true);
  std::vector<std::optional<RegionCache::Claim>> claims(regions);
  const auto renew = [&](size_t i) -> absl::Status {
    claims[i].reset();
    WEFT_ASSIGN_OR_RETURN(auto claim, cache.Acquire(pages.bytes().subspan(i * page, page)));
    claims[i].emplace(std::move(claim));
    return absl::OkStatus();
  };
  for (size_t i = 0; i < regions; ++i) WEFT_RETURN_IF_ERROR(renew(i));
  std::minstd_rand random;
  for ([[maybe_unused]] auto iteration : state) WEFT_RETURN_IF_ERROR(renew(random() % regions));
  return absl::OkStatus();
}

void RenewOneRegion(benchmark::State& state) {
  if (const absl::Status status = Churn(state); !status.ok())
    state.SkipWithError(status.ToString());
}

BENCHMARK(RenewOneRegion)->Arg(10000)->Arg(100000)->UseRealTime();

}  // namespace
}  // namespace weft::fabric
