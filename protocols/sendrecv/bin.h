#pragma once

#include <algorithm>
#include <memory>

#include "core/pages.h"
#include "core/status.h"
#include "fabric/endpoint.h"

namespace weft::sendrecv {

// A sink for unwanted bytes, which several receives may write at once. It is always large enough
// for the whole message, because some providers do not survive a truncation.
class Bin {
 public:
  // Receives that are posted to the buffer share its ownership, as a larger one may replace it.
  static absl::StatusOr<std::shared_ptr<Bin>> Create(fabric::Registrar& registrar, size_t size) {
    WEFT_ASSIGN_OR_RETURN(Pages pages, Pages::Map(std::max<size_t>(size, 1)));
    std::unique_ptr<fabric::MemoryRegion> region;
    if (registrar.local_access_needs_registration()) {
      WEFT_ASSIGN_OR_RETURN(region, registrar.Register(pages.bytes(), FI_RECV));
    }
    return std::make_shared<Bin>(std::move(pages), std::move(region));
  }

  Bin(Pages pages, std::unique_ptr<fabric::MemoryRegion> region)
      : pages_(std::move(pages)), region_(std::move(region)) {}

  size_t size() const { return pages_.bytes().size(); }
  fabric::Buffer buffer() const {
    return {pages_.bytes(), region_ ? region_->descriptor() : nullptr};
  }

 private:
  Pages pages_;
  std::unique_ptr<fabric::MemoryRegion> region_;
};

}  // namespace weft::sendrecv
