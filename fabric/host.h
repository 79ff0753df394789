#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "fabric/profile.h"

namespace weft::fabric {

// An RDMA NIC, whether or not libfabric can use it.
struct Adapter {
  std::string pci_path;
  Hardware hardware;
  // The kernel's name for it. Empty if it has no driver.
  std::string name;
  // Which of its card's functions an EFA is. Addresses do not show that, and differ between hosts.
  int function = 0;
};

// As x86 names it. Empty on other architectures.
struct CpuModel {
  std::string vendor;
  std::string family;
  std::string model;
};

// What the kernel says of this machine. A container sees all of it, whatever it may use.
struct Host {
  // `root` holds sys and proc.
  static Host Survey(const std::filesystem::path& root = "/");

  const Adapter* AdapterAt(std::string_view pci_path) const;
  // Whether a provider of that family may be chosen, as far as that shows before libfabric is
  // asked. An empty family stands for any.
  bool MayBeServedBy(std::string_view family, std::string_view fi_provider) const;

  // The instance type, on AWS.
  std::string product;
  // The same in every container on the machine.
  std::string boot_id;
  bool copies_pinned_pages_at_fork = false;
  // Such as Soft-RoCE. verbs serves it, though it is no adapter.
  bool has_software_rdma = false;
  CpuModel cpu;
  // Both in the order of their PCI addresses; the GPUs as PCI paths.
  std::vector<std::string> gpus;
  std::vector<Adapter> adapters;
};

}  // namespace weft::fabric
