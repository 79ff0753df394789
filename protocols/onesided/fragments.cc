#include "protocols/onesided/fragments.h"

#include <utility>

namespace weft::onesided {
namespace {

struct Block final : BlockRegistration {
  explicit Block(std::unique_ptr<Region> made) : region(std::move(made)) {}
  absl::Status Deregister() override { return Regions::Unmake(std::move(region)); }

  std::unique_ptr<Region> region;
};

struct Shape {
  size_t size;
  size_t step;
  size_t most;
};

}  // namespace

const Registration& Fragment::registration() const {
  return *static_cast<const Block*>(storage_.registration())->region->registration;
}

absl::StatusOr<Fragments> Fragments::Create(Regions& regions, size_t inline_size, Supply supply) {
  const auto register_block =
      [&regions](std::span<std::byte> block) -> absl::StatusOr<std::unique_ptr<BlockRegistration>> {
    WEFT_ASSIGN_OR_RETURN(auto region, regions.Make(block, kLocalWrite));
    return std::make_unique<Block>(std::move(region));
  };
  constexpr size_t kLeast = sizeof(Fragment::Storage);
  const size_t short_size = std::clamp(inline_size, kLeast, link::Port::kLargestInjected);
  Fragments fragments;
  for (const Shape shape :
       {Shape{short_size, 64, 1024}, Shape{kEagerLimit, 64, 1024}, Shape{kLargestSend, 8, 128}}) {
    const size_t most = supply == Supply::kLimited ? shape.most : 0;
    WEFT_ASSIGN_OR_RETURN(
        auto list, Freelist<Fragment::Storage>::Create({.starts_empty = true,
                                                        .step = shape.step,
                                                        .maximum = most,
                                                        .trailing_bytes = shape.size - kLeast,
                                                        .register_block = register_block}));
    fragments.classes_.push_back({shape.size, most, std::move(list)});
  }
  return fragments;
}

Fragment Fragments::Allocate(size_t size) {
  Fragment fragment;
  const auto fitting = std::ranges::lower_bound(classes_, size, {}, &Class::size);
  if (fitting == classes_.end()) return fragment;
  fragment.storage_ = fitting->list.Allocate();
  if (!fragment) return fragment;
  fragment.size_ = static_cast<uint32_t>(size);
  fragment.capacity_ = static_cast<uint32_t>(fitting->size);
  return fragment;
}

Fragment Fragments::Prepare(size_t header_room, std::span<const std::byte> data) {
  if (header_room > kLargestSend) return {};
  data = data.first(std::min(data.size(), kLargestSend - header_room));
  const bool borrows = header_room + data.size() <= kEagerLimit;
  Fragment fragment = Allocate(header_room + (borrows ? 0 : data.size()));
  if (!fragment) return fragment;
  if (borrows) {
    fragment.borrowed_ = data;
  } else {
    Emit(data, fragment.bytes().data() + header_room);
  }
  return fragment;
}

absl::Status Fragments::FailureFor(size_t size) const {
  const auto fitting = std::ranges::lower_bound(classes_, size, {}, &Class::size);
  if (fitting == classes_.end()) {
    return absl::UnimplementedError(
        absl::StrCat("a message holds at most ", kLargestSend, " bytes, and not ", size));
  }
  const bool spent = fitting->most != 0 && fitting->list.capacity() == fitting->most;
  return spent ? absl::OkStatus() : fitting->list.growth_failure();
}

}  // namespace weft::onesided
