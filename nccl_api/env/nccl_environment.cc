#include "nccl_api/env/nccl_environment.h"

#include <dlfcn.h>

#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "nccl_api/abi.h"

namespace weft::nccl {
namespace {

// Version 2 differs only in the arguments of `init`.
using EnvPluginVtable = EnvVtable<1>;
using LibraryHandle = std::unique_ptr<void, int (*)(void*)>;

// Looks under the library names that NCCL tries for NCCL_ENV_PLUGIN=`choice`. Returns null unless
// the plugin is already loaded.
LibraryHandle FindLoadedEnvPlugin(const std::string& choice) {
  const auto find = [](const char* file) {
    return LibraryHandle(dlopen(file, RTLD_LAZY | RTLD_NOLOAD), dlclose);
  };
  if (choice.empty()) return find("libnccl-env.so");
  if (absl::EqualsIgnoreCase(choice, "none")) return {nullptr, dlclose};
  if (absl::EqualsIgnoreCase(choice, "STATIC_PLUGIN")) return find(nullptr);
  if (LibraryHandle library = find(choice.c_str())) return library;
  return find(absl::StrCat("libnccl-env-", choice, ".so").c_str());
}

const EnvPluginVtable* FindVtable(void* library) {
  if (library == nullptr) return nullptr;
  void* table = dlsym(library, "ncclEnvPlugin_v2");
  return static_cast<EnvPluginVtable*>(table != nullptr ? table
                                                        : dlsym(library, "ncclEnvPlugin_v1"));
}

}  // namespace

NcclEnvironment NcclEnvironment::Read(std::span<const char* const> names) {
  Environment process_env = ReadProcessEnvironment("NCCL_");
  const LibraryHandle library =
      FindLoadedEnvPlugin(std::string(ValueOf(process_env, "NCCL_ENV_PLUGIN")));
  const EnvPluginVtable* table = FindVtable(library.get());
  if (table == nullptr) return {std::move(process_env)};
  NcclEnvironment effective{.plugin = table->name != nullptr ? table->name : "without a name"};
  for (const char* name : names) {
    if (const char* value = table->getEnv(name)) effective.variables[name] = value;
  }
  return effective;
}

std::optional<int> NcclVersionOf(const void* function) {
  Dl_info owner;
  if (dladdr(function, &owner) == 0) return std::nullopt;
  const LibraryHandle library(dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD), dlclose);
  void* call = library != nullptr ? dlsym(library.get(), "ncclGetVersion") : nullptr;
  int version = 0;
  if (call == nullptr || reinterpret_cast<int (*)(int*)>(call)(&version) != 0) return std::nullopt;
  return version;
}

}  // namespace weft::nccl
