#pragma once

#include <algorithm>
#include <memory>

#include "core/mapped_pages.h"
#include "core/status.h"
#include "fabric/ofi/endpoint.h"

namespace weft::sendrecv {

// A sink for unwanted bytes, which several receives may write at once. It is always large enough
// for the whole message, because some providers do not survive a truncation.
class DiscardBuffer {
 public:
  // Receives that are posted to the buffer share its ownership, as a larger one may replace it.
  static absl::StatusOr<std::shared_ptr<DiscardBuffer>> Create(fabric::MrRegistrar& registrar,
                                                               size_t size) {
    WEFT_ASSIGN_OR_RETURN(MappedPages pages, MappedPages::Map(std::max<size_t>(size, 1)));
    std::unique_ptr<fabric::MemoryRegion> mr;
    if (registrar.local_access_needs_registration()) {
      WEFT_ASSIGN_OR_RETURN(mr, registrar.Register(pages.bytes(), FI_RECV));
    }
    return std::make_shared<DiscardBuffer>(std::move(pages), std::move(mr));
  }

  DiscardBuffer(MappedPages pages, std::unique_ptr<fabric::MemoryRegion> mr)
      : pages_(std::move(pages)), mr_(std::move(mr)) {}

  size_t size() const { return pages_.bytes().size(); }
  fabric::Buffer buffer() const { return {pages_.bytes(), mr_ ? mr_->descriptor() : nullptr}; }

 private:
  MappedPages pages_;
  std::unique_ptr<fabric::MemoryRegion> mr_;
};

}  // namespace weft::sendrecv
