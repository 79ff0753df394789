#include "tests/nccl/rig/symbols.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <vector>

#include "core/mapped_pages.h"
#include "core/status.h"

namespace weft::nccl_rig {
namespace {

template <typename T>
std::vector<T> ReadArray(std::ifstream& file, size_t offset, size_t size) {
  std::vector<T> values(size / sizeof(T));
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(values.data()), static_cast<std::streamsize>(size));
  return values;
}

// x86-64's instructions that load a constant into a register.
enum class MovOpcode : uint8_t { kScratch = 0xb8, kFirstArgument = 0xbf };

void AppendMov(std::vector<uint8_t>& code, MovOpcode opcode, const void* value) {
  code.insert(code.end(), {0x48, static_cast<uint8_t>(opcode)});
  for (const uint8_t byte : std::bit_cast<std::array<uint8_t, 8>>(value)) code.push_back(byte);
}

absl::Status Protect(std::span<std::byte> bytes, int protection) {
  const size_t before = reinterpret_cast<uintptr_t>(bytes.data()) % MappedPages::PageSize();
  if (mprotect(bytes.data() - before, before + bytes.size(), protection) == 0) {
    return absl::OkStatus();
  }
  return absl::ErrnoToStatus(errno, "mprotect");
}

}  // namespace

absl::StatusOr<Symbols> ReadSymbols(void* library) {
  const link_map* loaded = nullptr;
  if (dlinfo(library, RTLD_DI_LINKMAP, &loaded) != 0) return absl::UnknownError("dlinfo failed");
  std::ifstream file(loaded->l_name, std::ios::binary);
  const Elf64_Ehdr header = ReadArray<Elf64_Ehdr>(file, 0, sizeof(Elf64_Ehdr)).front();
  const auto sections =
      ReadArray<Elf64_Shdr>(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  const auto table = std::ranges::find(sections, Elf64_Word{SHT_SYMTAB}, &Elf64_Shdr::sh_type);
  if (table == sections.end()) {
    return absl::NotFoundError(absl::StrCat(loaded->l_name, " has no symbol table"));
  }
  const Elf64_Shdr& strings = sections[table->sh_link];
  const auto names = ReadArray<char>(file, strings.sh_offset, strings.sh_size);
  Symbols symbols;
  for (const Elf64_Sym& symbol : ReadArray<Elf64_Sym>(file, table->sh_offset, table->sh_size)) {
    if (symbol.st_shndx == SHN_UNDEF) continue;
    symbols.try_emplace(&names[symbol.st_name],
                        std::bit_cast<std::byte*>(loaded->l_addr + symbol.st_value),
                        symbol.st_size);
  }
  if (!file) return absl::DataLossError(absl::StrCat("cannot read ", loaded->l_name));
  return symbols;
}

absl::Status Redirect(std::span<std::byte> function, void* target, const void* argument) {
  std::vector<uint8_t> code;
  if (argument != nullptr) AppendMov(code, MovOpcode::kFirstArgument, argument);
  AppendMov(code, MovOpcode::kScratch, target);
  code.insert(code.end(), {0xff, 0xe0});  // jmp rax
  if (function.size() < code.size()) return absl::OutOfRangeError("it is too short for a jump");
  WEFT_RETURN_IF_ERROR(Protect(function, PROT_READ | PROT_WRITE));
  std::ranges::copy(std::as_bytes(std::span(code)), function.begin());
  return Protect(function, PROT_READ | PROT_EXEC);
}

}  // namespace weft::nccl_rig
