#include "protocols/startup/trials.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "core/random.h"
#include "core/status.h"
#include "fabric/trial.h"
#include "protocols/startup/shortfalls.h"

namespace weft::startup {
namespace {

using Trials = std::vector<absl::StatusOr<fabric::Trial>>;

constexpr Duration kPauseBeforeRetry = std::chrono::milliseconds(100);

// All ranks of a node probe at once, and can briefly exhaust a NIC's endpoints. So each rank starts
// at a random NIC, and retries a failed probe once before it drops a NIC that other ranks have.
Trials TryEach(fabric::Inventory& inventory, const fabric::Cuda::Sample* sample,
               const Outfit& outfit) {
  const size_t count = inventory.nics.size();
  const size_t first = RandomWord() % count;
  Trials trials(count, absl::UnknownError("it has not been tried"));
  const auto try_the_rest = [&] {
    for (size_t step = 0; step < count; ++step) {
      const size_t i = (first + step) % count;
      if (trials[i].ok()) continue;
      fabric::Nic& nic = inventory.nics[i];
      if (outfit.platform.writes_whole_words) nic.profile.of_writes = fabric::Wholeness::kWords;
      trials[i] = fabric::TryNic(outfit.library, nic, inventory.protocol, sample, outfit.settings);
    }
  };
  try_the_rest();
  if (!std::ranges::all_of(trials, &Trials::value_type::ok)) {
    std::this_thread::sleep_for(kPauseBeforeRetry);
    try_the_rest();
  }
  return trials;
}

absl::Status Accept(const Trials& trials, Outfit& outfit, Log& log) {
  fabric::Inventory& inventory = outfit.inventory;
  if (std::ranges::none_of(trials, &Trials::value_type::ok)) {
    return Annotate(absl::StrCat("no NIC can be opened; ", inventory.nics.front().name),
                    trials.front().status());
  }
  std::vector<fabric::Nic> working;
  for (size_t i = 0; i < trials.size(); ++i) {
    fabric::Nic& nic = inventory.nics[i];
    if (trials[i].ok()) {
      nic.abilities = trials[i]->abilities;
      working.push_back(std::move(nic));
    } else {
      const std::string why = absl::StrCat("cannot be opened: ", trials[i].status().message());
      outfit.Note({absl::StrCat(nic.name, " is left out, as it ", why), kFixForNic}, log);
      inventory.rejected.push_back({nic.name, why});
    }
  }
  inventory.nics = std::move(working);
  return absl::OkStatus();
}

absl::Status WhyNoGpuMemory(const absl::StatusOr<fabric::Trial>& trial) {
  if (!trial.ok()) return trial.status();
  if (trial->abilities.reaches_gpus() || trial->gpu_pointers == trial->dma_buf)
    return trial->gpu_pointers;
  return absl::UnavailableError(absl::StrCat(trial->gpu_pointers.message(), "; and as a dma-buf, ",
                                             trial->dma_buf.message()));
}

using GdrCopyPath = fabric::GdrCopy::Path;

absl::StatusOr<std::unique_ptr<fabric::GdrCopy>> TryGdrCopy(GdrCopyPath path,
                                                            const fabric::Cuda::Sample& sample) {
  WEFT_ASSIGN_OR_RETURN(auto gdrcopy, fabric::GdrCopy::Open(path));
  WEFT_RETURN_IF_ERROR(gdrcopy->Map(sample.bytes).status());
  return gdrcopy;
}

// A signal is ordered after its data only if the CPU updates it over the path that the NIC wrote.
absl::StatusOr<std::unique_ptr<fabric::GdrCopy>> GdrCopyOrderedWith(
    std::span<const fabric::Nic> nics, const fabric::Host& host,
    const fabric::Cuda::Sample& sample) {
  if (!sample.coherent) return TryGdrCopy(GdrCopyPath::kDefault, sample);
  auto over_pcie = TryGdrCopy(GdrCopyPath::kPcie, sample);
  if (over_pcie.ok()) return over_pcie;
  const auto shares_a_switch = [](const fabric::RailGroup& group) {
    return !group.nics.empty() && !group.gpus.empty();
  };
  if (std::ranges::none_of(fabric::GroupByGpu(nics, host, {.most_rails = 1}), shares_a_switch)) {
    return TryGdrCopy(GdrCopyPath::kDefault, sample);
  }
  return Annotate("signals must reach this GPU over PCIe, which takes GDRCopy 2.5",
                  over_pcie.status());
}

absl::Status TryGpuAtomics(Outfit& outfit, const fabric::Inventory& inventory,
                           const fabric::Cuda::Sample& sample) {
  if (inventory.protocol != ProtocolChoice::kRdma) {
    return absl::FailedPreconditionError("sendrecv has no atomics");
  }
  if (inventory.nics.front().applies_atomics()) return absl::OkStatus();
  if (outfit.settings.one_sided == false) return absl::CancelledError("WEFT_ONE_SIDED is off");
  auto gdrcopy = GdrCopyOrderedWith(inventory.nics, outfit.host, sample);
  const absl::Status works = gdrcopy.status();
  if (works.ok()) outfit.gdrcopy = *std::move(gdrcopy);
  return Annotate(absl::StrCat(inventory.profile().provider,
                               " has no atomics in the NIC, and GDRCopy does not work"),
                  works);
}

// On success, replaces `resources.nic_list` with the GPU-capable list that the results refer to.
absl::StatusOr<Trials> TryWithGpu(Outfit& outfit, Log& log) {
  Settings& settings = outfit.settings;
  if (settings.disable_gdr) return absl::CancelledError("WEFT_DISABLE_GDR is on");
  WEFT_ASSIGN_OR_RETURN(outfit.cuda, fabric::Cuda::Open());
  if (settings.checksum && outfit.inventory.protocol == ProtocolChoice::kRdma) {
    return absl::FailedPreconditionError(
        "WEFT_CHECKSUM is on, and the CPU must read what it checks");
  }
  WEFT_ASSIGN_OR_RETURN(auto inventory,
                        fabric::DiscoverForGpus(outfit.library, settings, outfit.inventory));
  Trials trials;
  bool can_flush = false;
  WEFT_RETURN_IF_ERROR(outfit.cuda->WithSample([&](const fabric::Cuda::Sample& sample) {
    trials = TryEach(inventory, &sample, outfit);
    can_flush = outfit.cuda->CanFlush(sample.gpu);
    outfit.no_gpu_atomics = TryGpuAtomics(outfit, inventory, sample);
  }));
  const auto reaches_gpus = [](const auto& trial) {
    return trial.ok() && trial->abilities.reaches_gpus();
  };
  if (std::ranges::none_of(trials, reaches_gpus)) return WhyNoGpuMemory(trials.front());

  for (size_t i = 0; i < trials.size(); ++i) {
    if (reaches_gpus(trials[i])) {
      outfit.no_dma_buf.Update(trials[i]->dma_buf);
    } else if (trials[i].ok()) {
      outfit.Note({absl::StrCat("GPUDirect is off for the device of ", inventory.nics[i].name, ": ",
                                WhyNoGpuMemory(trials[i]).message()),
                   "compare its driver, firmware and PCI settings (ACS) with the other NICs'"},
                  log);
    }
  }
  if (settings.cuda_flush_enable && !can_flush) {
    log.AlertOnce(
        "WEFT_CUDA_FLUSH_ENABLE has no effect, as CUDA cannot flush on this GPU; flushes read "
        "through the NIC");
    settings.cuda_flush_enable = false;
  }
  outfit.inventory = std::move(inventory);
  return trials;
}

}  // namespace

absl::Status TryNics(Outfit& outfit, Log& log) {
  const absl::StatusOr<Trials> with_gpu = TryWithGpu(outfit, log);
  if (with_gpu.ok()) return Accept(*with_gpu, outfit, log);
  outfit.no_gpu_direct = outfit.no_dma_buf = outfit.no_gpu_atomics = with_gpu.status();
  // A software provider has no capabilities to probe, and shm and ofi_rxm endpoints are expensive.
  if (outfit.inventory.profile().hardware == fabric::Hardware::kNone) return absl::OkStatus();
  return Accept(TryEach(outfit.inventory, nullptr, outfit), outfit, log);
}

}  // namespace weft::startup
