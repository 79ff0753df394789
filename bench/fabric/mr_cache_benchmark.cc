// Deregisters and registers one of many live MRs, through the MR cache and a real provider.

#include <benchmark/benchmark.h>

#include <optional>
#include <random>
#include <vector>

#include "core/status.h"
#include "fabric/ofi/discovery.h"
#include "fabric/ofi/mr_cache.h"
#include "fabric/ofi/rail.h"

namespace weft::fabric {
namespace {

absl::Status RunReregister(benchmark::State& state) {
  Log log;
  WEFT_ASSIGN_OR_RETURN(Settings settings, ReadSettings(ReadProcessEnvironment(), log));
  settings.fi_tcp_iface = "lo";
  WEFT_ASSIGN_OR_RETURN(const Library library, Library::Open(settings.libfabric));
  WEFT_ASSIGN_OR_RETURN(const NicList nic_list, Discover(library, settings));
  WEFT_ASSIGN_OR_RETURN(const auto rail, Rail::Open(library, nic_list.nics.front(),
                                                    Rail::Endpoints::kOne, settings, log));

  const size_t page = MappedPages::PageSize();
  const auto regions = static_cast<size_t>(state.range(0));
  WEFT_ASSIGN_OR_RETURN(const MappedPages pages, MappedPages::Map(regions * page));
  MrCache cache(rail->data().registrar(), FI_SEND | FI_RECV, true);
  std::vector<std::optional<MrCache::MrRef>> mrs(regions);
  const auto reregister = [&](size_t i) -> absl::Status {
    mrs[i].reset();
    WEFT_ASSIGN_OR_RETURN(auto mr, cache.Acquire(pages.bytes().subspan(i * page, page)));
    mrs[i].emplace(std::move(mr));
    return absl::OkStatus();
  };
  for (size_t i = 0; i < regions; ++i) WEFT_RETURN_IF_ERROR(reregister(i));
  std::minstd_rand random;
  for ([[maybe_unused]] auto iteration : state)
    WEFT_RETURN_IF_ERROR(reregister(random() % regions));
  return absl::OkStatus();
}

void ReregisterOneRegion(benchmark::State& state) {
  if (const absl::Status status = RunReregister(state); !status.ok())
    state.SkipWithError(status.ToString());
}

BENCHMARK(ReregisterOneRegion)->Arg(10000)->Arg(100000)->UseRealTime();

}  // namespace
}  // namespace weft::fabric
