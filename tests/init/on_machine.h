#pragma once

#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "absl/strings/strip.h"
#include "core/environment.h"
#include "tests/cuda/control.h"
#include "tests/init/machines.h"
#include "tests/sim/control.h"
#include "tests/support/test_rank.h"

// Runs the plugin in a child process that has a synthetic machine's sysfs mounted.

namespace weft::test {

// An empty value unsets its variable.
inline void Export(const Environment& variables) {
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread of the plugin reads them between calls
  for (const auto& [name, value] : variables) {
    if (value.empty()) {
      unsetenv(name.c_str());
    } else {
      setenv(name.c_str(), value.c_str(), 1);
    }
  }
  // NOLINTEND(concurrency-mt-unsafe)
}

// Returns the variable as NCCL would read it, or "(unset)".
inline std::string Variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): as above
  return value != nullptr ? value : "(unset)";
}

inline std::string ContentOf(const std::string& file) {
  std::stringstream content;
  content << std::ifstream(file).rdbuf();
  return content.str();
}

// Returns the warnings since the last call, without the plugin's prefix.
inline std::vector<std::string> Warnings() {
  std::vector<std::string> warnings = TakeWarnings();
  for (std::string& text : warnings) text = std::string(absl::StripPrefix(text, "NET/Weft : "));
  return warnings;
}

// Makes these GPUs visible to later inits, and enables GPUDirect.
inline void SetVisibleGpus(std::vector<std::string> pci_addresses) {
  cuda::Driver().Reset({.pci_addresses = std::move(pci_addresses)});
  Export({{"WEFT_DISABLE_GDR", "0"}});
}

// Makes the first `nics` EFAs guarantee in-order delivery within each 128 bytes.
inline void EnableInOrderWrites(int nics) {
  for (int nic = 0; nic < nics; ++nic)
    sim::Simulator().SetInjectedErrors(nic, {.in_order_128 = false});
}

// Expects both listen and connect to return ncclInvalidUsage, and to log `reason`.
inline void ExpectListenAndConnectFail(TestRank& rank, const std::string& reason) {
  Handle handle{};
  void* made = &handle;
  EXPECT_EQ(rank.plugin().Listen(0, &handle, &made), Result::kInvalidUsage);
  EXPECT_EQ(made, nullptr);
  EXPECT_EQ(rank.TryConnect(handle, &made), Result::kInvalidUsage);
  EXPECT_EQ(made, nullptr);
  EXPECT_THAT(Warnings(),
              testing::ElementsAre("listen failed: " + reason, "connect failed: " + reason));
}

class OnMachine : public testing::Test {
 protected:
  // A warning that `body` does not take fails the test.
  static void On(const Machine& machine, const Environment& variables,
                 absl::FunctionRef<void()> body) {
    const SysfsTree tree(machine);
    RunInChild([&] {
      Must(Mount(tree));
      const std::string& kind = machine.provider_model;
      Export({{"SIM_PERSONALITY", kind},
              {"SIM_NICS", absl::StrCat(machine.usable_nics)},
              {"FI_PROVIDER", kind == "verbs" ? "verbs;ofi_rxm" : kind.substr(0, 3)}});
      if (kind == "tcp" || kind == "shm") Export({{"FI_PROVIDER_PATH", ""}});
      Export(variables);
      body();
      EXPECT_THAT(Warnings(), testing::IsEmpty());
    });
  }

  void SetUp() override {
    static const bool kCanMount = [] {
      const SysfsTree tree(BareMachine("efa"));
      return Must(driver::ChildProcess::Fork([&tree] { return Mount(tree); }))
          .Await(kHangTimeout)
          .ok();
    }();
    if (kCanMount) return;
    ASSERT_EQ(ValueOf(ReadProcessEnvironment(), "CI"), "") << "needs mount namespaces";
    GTEST_SKIP() << "needs mount namespaces";
  }

 private:
  static absl::Status Checked(const char* call, int result) {
    return result == 0 ? absl::OkStatus() : absl::ErrnoToStatus(errno, call);
  }

  static absl::Status Mount(const SysfsTree& tree) {
    if (unshare(CLONE_NEWNS) != 0) {
      const std::string user = absl::StrCat("0 ", geteuid(), " 1");
      const std::string group = absl::StrCat("0 ", getegid(), " 1");
      WEFT_RETURN_IF_ERROR(Checked("unshare", unshare(CLONE_NEWUSER | CLONE_NEWNS)));
      std::ofstream("/proc/self/setgroups") << "deny";
      std::ofstream("/proc/self/uid_map") << user;
      std::ofstream("/proc/self/gid_map") << group;
    }
    // Otherwise the mounts could spread to the real machine.
    WEFT_RETURN_IF_ERROR(
        Checked("mount", mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr)));
    for (const char* place : {"/sys", "/proc/cpuinfo", "/proc/sys/kernel/osrelease",
                              "/proc/sys/kernel/random/boot_id"}) {
      const std::string source = tree.root().string() + place;
      WEFT_RETURN_IF_ERROR(Checked(place, mount(source.c_str(), place, nullptr, MS_BIND, nullptr)));
    }
    return absl::OkStatus();
  }
};

}  // namespace weft::test
