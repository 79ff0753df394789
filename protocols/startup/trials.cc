#include "protocols/startup/trials.h"

#include <algorithm>
#include <utility>

#include "core/status.h"
#include "fabric/trial.h"
#include "protocols/startup/shortfalls.h"

namespace weft::startup {
namespace {

using Trials = std::vector<absl::StatusOr<fabric::Trial>>;

Trials TryEach(fabric::Inventory& inventory, const fabric::Cuda::Sample* sample,
               const Outfit& outfit) {
  Trials trials;
  trials.reserve(inventory.nics.size());
  for (fabric::Nic& nic : inventory.nics) {
    if (outfit.platform.writes_whole_words) nic.profile.of_writes = fabric::Wholeness::kWords;
    trials.push_back(
        fabric::TryNic(outfit.library, nic, inventory.protocol, sample, outfit.settings));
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

absl::Status TryGpuAtomics(Outfit& outfit, const fabric::Inventory& inventory,
                           const fabric::Cuda::Sample& sample) {
  if (inventory.protocol != ProtocolChoice::kRdma) {
    return absl::FailedPreconditionError("sendrecv has no atomics");
  }
  if (inventory.nics.front().applies_atomics()) return absl::OkStatus();
  if (outfit.settings.one_sided == false) return absl::CancelledError("WEFT_ONE_SIDED is off");
  auto gdrcopy = fabric::GdrCopy::Open();
  const absl::Status works =
      gdrcopy.ok() ? (*gdrcopy)->Map(sample.bytes).status() : gdrcopy.status();
  if (works.ok()) outfit.gdrcopy = *std::move(gdrcopy);
  return Annotate(absl::StrCat(inventory.profile().provider,
                               " has no atomics in the NIC, and GDRCopy does not work"),
                  works);
}

// On success the outfit has the inventory that the trials are of.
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
    can_flush = sample.can_flush;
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
  // Another provider has no ability to find, and an endpoint of shm or ofi_rxm is dear.
  if (outfit.inventory.profile().hardware == fabric::Hardware::kNone) return absl::OkStatus();
  return Accept(TryEach(outfit.inventory, nullptr, outfit), outfit, log);
}

}  // namespace weft::startup
