#include "tests/nccl/rig/library.h"

#include <cstdio>
#include <cstdlib>

#include "absl/memory/memory.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/status.h"
#include "tests/nccl/cuda/runtime_calls.h"
#include "tests/nccl/rig/symbols.h"

namespace weft::nccl_rig {
namespace {

constexpr std::string_view kFunctionTable = "ncclDevFuncRowToId";
constexpr std::string_view kHostHashFunction = "_Z11getHostHashv";

// Replaces each unimplemented call, which would otherwise reach the machine's real driver.
[[noreturn]] void AbortOnMissingCall(const char* name) {
  std::fprintf(stderr, "NCCL called %s, which the stand-in for CUDA's runtime lacks\n", name);
  std::abort();
}

// A symbol with a dot is only a fragment that the compiler has split off a function.
bool IsRuntimeCall(std::string_view name) {
  return name.size() > 4 && name.starts_with("cuda") &&
         absl::ascii_isupper(static_cast<unsigned char>(name[4])) && !absl::StrContains(name, '.');
}

absl::Status ReplaceRuntime(const Symbols& symbols, int cuda_major) {
  const auto calls = RuntimeCalls(cuda_major);
  for (const auto& [name, code] : symbols) {
    if (!IsRuntimeCall(name)) continue;
    const auto call = calls.find(std::string_view(name).substr(0, name.find('_')));
    WEFT_RETURN_IF_ERROR(Annotate(
        name, call != calls.end() ? Redirect(code, call->second)
                                  : Redirect(code, reinterpret_cast<void*>(&AbortOnMissingCall),
                                             strdup(name.c_str()))));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::span<std::byte>> FindSymbol(const Symbols& symbols, std::string_view name) {
  const auto found = symbols.find(name);
  if (found == symbols.end()) return absl::NotFoundError(absl::StrCat("NCCL has no ", name));
  return found->second;
}

uint64_t HashOfCurrentHost() { return static_cast<uint64_t>(CudaRuntime::host()) + 1; }

}  // namespace

absl::StatusOr<Library*> Library::Load(const std::string& path, const Gpus& gpus) {
  const Api api{dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)};
  if (api.handle == nullptr)
    return absl::NotFoundError(dlerror());  // NOLINT(concurrency-mt-unsafe)
  if (api.ncclGetVersion == nullptr) return absl::InvalidArgumentError(path + " is not NCCL");
  int version = 0;
  api.ncclGetVersion(&version);
  WEFT_ASSIGN_OR_RETURN(const Layout layout, Layout::ForVersion(version));
  WEFT_ASSIGN_OR_RETURN(const Symbols symbols, ReadSymbols(api.handle));
  WEFT_ASSIGN_OR_RETURN(const auto table, FindSymbol(symbols, kFunctionTable));
  WEFT_RETURN_IF_ERROR(ReplaceRuntime(symbols, layout.cuda_major));
  if (gpus.hosts > 1) {
    // NCCL reads NCCL_HOSTID once, and so would put all ranks of a process on one host.
    WEFT_ASSIGN_OR_RETURN(const auto host_hash, FindSymbol(symbols, kHostHashFunction));
    WEFT_RETURN_IF_ERROR(Redirect(host_hash, reinterpret_cast<void*>(&HashOfCurrentHost)));
  }

  const std::span functions(reinterpret_cast<const int*>(table.data()), table.size() / sizeof(int));
  auto library = absl::WrapUnique(new Library(api, version, layout, functions));
  WEFT_RETURN_IF_ERROR(CudaRuntime::Start(gpus, [&kernels = library->kernels_](auto arguments) {
    kernels.Run(arguments, CudaRuntime::Get().memory());
  }));
  return library.release();
}

std::string Library::release() const {
  return absl::StrCat(version_ / 10000, ".", version_ / 100 % 100, ".", version_ % 100);
}

absl::Status Library::StatusOf(std::string_view call, ncclResult_t result) const {
  if (result == ncclSuccess) return absl::OkStatus();
  return {result == ncclRemoteError ? absl::StatusCode::kUnavailable : absl::StatusCode::kUnknown,
          absl::StrCat(call, ": ", api_.ncclGetErrorString(result), ": ",
                       api_.ncclGetLastError(nullptr))};
}

}  // namespace weft::nccl_rig
