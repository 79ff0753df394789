// The floor: the cheapest libfabric call for each operation. docs/performance.md lists them.

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include <array>
#include <cstring>
#include <deque>
#include <vector>

#include "cli/perf/carriers.h"
#include "core/pages.h"
#include "fabric/endpoint.h"

namespace weft::perf {
namespace {

// Returns the same provider's fi_info with FI_ATOMIC, or null if it has no atomics, like tcp.
absl::StatusOr<fabric::InfoList> EntryWithAtomics(const fabric::Library& library,
                                                  const fi_info& entry) {
  WEFT_ASSIGN_OR_RETURN(const fabric::InfoList hints, library.Copy(entry));
  hints->caps |= FI_ATOMIC;
  hints->tx_attr->caps |= FI_ATOMIC;
  hints->rx_attr->caps |= FI_ATOMIC;
  WEFT_ASSIGN_OR_RETURN(fabric::InfoList found, library.GetInfo(*hints));
  if (found != nullptr && fabric::ProviderOf(*found) != fabric::ProviderOf(entry)) found.reset();
  return found;
}

class BareCarrier final : public Carrier {
 public:
  BareCarrier(std::shared_ptr<Node> node, const fabric::Nic& nic, const Plan& plan, Pages buffers)
      : node_(std::move(node)),
        library_(node_->outfit().library),
        nic_(nic),
        plan_(plan),
        info_(nic.info),
        buffers_(std::move(buffers)),
        keys_(fabric::Registrar::KeyBits(*info_->domain_attr)) {}
  // Closes the endpoint first, so that no buffer is still posted when it is deregistered.
  ~BareCarrier() override {
    if (registrar_) registrar_->ReleaseEndpoint();
    objects_.endpoint.reset();
  }

  // One buffer for the atomics' operand, one per message in flight, and four for control messages.
  static size_t BuffersFor(const Plan& plan) { return 1 + plan.slots + 4; }

  absl::Status Open() {
    if (plan_.has_atomics && !nic_.applies_atomics()) {
      WEFT_ASSIGN_OR_RETURN(with_atomics_, EntryWithAtomics(library_, *info_));
      if (with_atomics_ != nullptr) info_ = with_atomics_.get();
    }
    WEFT_ASSIGN_OR_RETURN(
        domain_, fabric::DomainObjects::Open(library_, *info_, node_->outfit().settings.cq_size,
                                             FI_CQ_FORMAT_DATA));
    if (nic_.profile.needs_event_queue) WEFT_RETURN_IF_ERROR(domain_.OpenEventQueue(library_));
    WEFT_ASSIGN_OR_RETURN(objects_, fabric::EndpointObjects::Open(library_, *info_, domain_,
                                                                  fabric::OptionsFor(nic_)));
    WEFT_RETURN_IF_ERROR(LearnLimits());
    registrar_.emplace(library_, fabric::Registrar::ModeOf(*info_), *domain_.domain, keys_,
                       *objects_.endpoint);
    constexpr uint64_t kLocal = FI_SEND | FI_RECV | FI_READ | FI_WRITE;
    WEFT_ASSIGN_OR_RETURN(
        region_, registrar_->Register(plan_.memory, kLocal | FI_REMOTE_READ | FI_REMOTE_WRITE));
    WEFT_ASSIGN_OR_RETURN(buffer_region_, registrar_->Register(buffers_.bytes(), kLocal));
    Emit(BytesOf(uint64_t{1}), buffers_.bytes().data());
    for (size_t i = 1; i < BuffersFor(plan_); ++i) {
      std::byte* buffer = &buffers_.bytes()[i * plan_.largest_message];
      unposted_.push_back(&contexts_.emplace_back(Context{.buffer = buffer}));
    }
    return Poll();
  }

  absl::Status Meet(driver::Line& line) {
    WEFT_ASSIGN_OR_RETURN(const fabric::Address name, objects_.Name(library_));
    Whereabouts ours{.start = region_->RemoteAddressOf(plan_.memory.data()),
                     .key = static_cast<uint64_t>(region_->key())};
    name.bytes.copy(ours.name.data(), ours.name.size());
    WEFT_RETURN_IF_ERROR(line.Write(ours));
    WEFT_ASSIGN_OR_RETURN(theirs_, line.Read<Whereabouts>());
    theirs_.name.back() = '\0';
    if (fi_av_insert(objects_.vector.get(), theirs_.name.data(), 1, &peer_, 0, nullptr) != 1) {
      return absl::UnavailableError("the provider refuses the other side's address");
    }
    return line.Meet();
  }

  absl::StatusOr<bool> Put(const Transfer& transfer) override { return Write(transfer, false); }

  // The target adds to the counter when it polls. Unlike Weft, it sends no acknowledgement.
  absl::StatusOr<bool> PutAndSignal(const Transfer& transfer) override {
    // cxi's writes carry no immediate data, so an atomic follows the write.
    if (nic_.applies_atomics()) return Write(transfer, true);
    const std::span<std::byte> bytes = transfer.local;
    if (bytes.size() <= largest_injected_write_) {
      return Injected("fi_inject_writedata", transfer,
                      fi_inject_writedata(endpoint(), bytes.data(), bytes.size(), 1, peer_,
                                          AddressOf(transfer), theirs_.key));
    }
    return Post("fi_writedata", transfer.slot, [&](Context* context) {
      return fi_writedata(endpoint(), bytes.data(), bytes.size(), region_->descriptor(), 1, peer_,
                          AddressOf(transfer), theirs_.key, context);
    });
  }

  absl::StatusOr<bool> Get(const Transfer& transfer) override {
    // The remote memory is page-aligned, so the offset determines the alignment.
    const size_t head = fabric::HeadToReadLast(nic_, transfer.remote_offset, transfer.local.size());
    const size_t rest = transfer.local.size() - head;
    const std::array here = {iovec{&transfer.local[head], rest},
                             iovec{transfer.local.data(), head}};
    const std::array there = {fi_rma_iov{AddressOf(transfer) + head, rest, theirs_.key},
                              fi_rma_iov{AddressOf(transfer), head, theirs_.key}};
    std::array descriptors = {region_->descriptor(), region_->descriptor()};
    const size_t parts = head == 0 ? 1 : 2;
    return Post("fi_readmsg", transfer.slot, [&](Context* context) {
      const fi_msg_rma message{
          here.data(), descriptors.data(), parts, peer_, there.data(), parts, context, 0};
      return fi_readmsg(endpoint(), &message, FI_COMPLETION);
    });
  }

  absl::StatusOr<bool> FetchAdd(const Transfer& transfer) override {
    if (with_atomics_ == nullptr && !nic_.applies_atomics()) {
      old_values_[transfer.slot] = transfer.local.data();
      return Inject({1, static_cast<uint32_t>(transfer.slot << 1)});
    }
    return Add(transfer.slot, transfer.local.data());
  }

  absl::StatusOr<bool> Send(const Transfer& transfer) override {
    const std::span<std::byte> bytes = transfer.local;
    if (bytes.size() <= info_->tx_attr->inject_size) {
      return Injected("fi_inject", transfer,
                      fi_inject(endpoint(), bytes.data(), bytes.size(), peer_));
    }
    return Post("fi_send", transfer.slot, [&](Context* context) {
      return fi_send(endpoint(), bytes.data(), bytes.size(), region_->descriptor(), peer_, context);
    });
  }

  absl::StatusOr<bool> SendShort(std::span<const std::byte> message) override {
    return Taken("fi_inject", fi_inject(endpoint(), message.data(), message.size(), peer_));
  }

  absl::Status Poll() override {
    // Receives are reposted here, not on completion, to keep that off the latency path.
    for (; !unposted_.empty(); unposted_.pop_back()) {
      Context* context = unposted_.back();
      WEFT_ASSIGN_OR_RETURN(
          const bool posted,
          Taken("fi_recv", fi_recv(endpoint(), context->buffer, plan_.largest_message,
                                   buffer_region_->descriptor(), FI_ADDR_UNSPEC, context)));
      if (!posted) break;
    }
    std::array<fi_cq_data_entry, 64> entries;
    const ssize_t count = fi_cq_read(domain_.queue.get(), entries.data(), entries.size());
    if (count < 0 && count != -FI_EAGAIN) return QueueError(count);
    for (ssize_t i = 0; i < count; ++i) OnEntry(entries[static_cast<size_t>(i)]);
    for (; !answers_.empty(); answers_.pop_back()) {
      WEFT_ASSIGN_OR_RETURN(const bool sent, Inject(answers_.back()));
      if (!sent) break;
    }
    for (; !to_signal_.empty(); to_signal_.pop_back()) {
      WEFT_ASSIGN_OR_RETURN(const bool posted, Add(to_signal_.back(), nullptr));
      if (!posted) break;
    }
    return absl::OkStatus();
  }

 private:
  struct Whereabouts {
    std::array<char, fabric::Address::kLongest + 1> name;
    uint64_t start;
    uint64_t key;
  };
  struct Context {
    fi_context2 scratch;
    size_t slot;
    bool then_signal;
    // Set only for a receive.
    std::byte* buffer;
  };
  // The request or reply of an emulated atomic, for providers without atomics.
  struct Note {
    uint64_t value;
    // The slot shifted left by one. Bit 0 marks a reply.
    uint32_t label;
  };

  fid_ep* endpoint() const { return objects_.endpoint.get(); }
  uint64_t AddressOf(const Transfer& transfer) const {
    return theirs_.start + transfer.remote_offset;
  }
  uint64_t& word() const { return *reinterpret_cast<uint64_t*>(plan_.memory.data()); }

  absl::StatusOr<bool> Taken(std::string_view call, ssize_t code) const {
    if (code == 0 || code == -FI_EAGAIN) return code == 0;
    return library_.Error(call, code);
  }

  absl::StatusOr<bool> Injected(std::string_view call, const Transfer& transfer, ssize_t code) {
    if (code == 0) plan_.user.OnDone(transfer.slot);
    return Taken(call, code);
  }

  absl::Status LearnLimits() {
    const size_t injected = info_->tx_attr->inject_size;
    largest_injected_write_ = objects_.Option<size_t>(FI_OPT_INJECT_RMA_SIZE).value_or(injected);
    if (injected < kShortMessage) {
      return absl::UnimplementedError("the floor needs a provider that injects 16 bytes");
    }
    const size_t largest = objects_.Option<size_t>(FI_OPT_MAX_MSG_SIZE).value_or(SIZE_MAX);
    if (plan_.largest_message <= largest) return absl::OkStatus();
    return absl::UnimplementedError(absl::StrCat("there is no floor for such messages, as ",
                                                 nic_.profile.provider, " sends at most ", largest,
                                                 " bytes"));
  }

  template <typename Call>
  absl::StatusOr<bool> Post(std::string_view name, size_t slot, Call call) {
    if (spare_.empty()) spare_.push_back(&contexts_.emplace_back());
    spare_.back()->slot = slot;
    spare_.back()->then_signal = false;
    const ssize_t code = call(spare_.back());
    if (code == 0) spare_.pop_back();
    return Taken(name, code);
  }

  absl::StatusOr<bool> Write(const Transfer& transfer, bool then_signal) {
    return Post("fi_writemsg", transfer.slot, [&](Context* context) {
      context->then_signal = then_signal;
      const iovec source{transfer.local.data(), transfer.local.size()};
      const fi_rma_iov target{AddressOf(transfer), source.iov_len, theirs_.key};
      void* descriptor = region_->descriptor();
      const fi_msg_rma message{&source, &descriptor, 1, peer_, &target, 1, context, 0};
      return fi_writemsg(endpoint(), &message, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    });
  }

  // Adds 1 to the remote counter, and fetches the previous value unless `old` is null.
  absl::StatusOr<bool> Add(size_t slot, std::byte* old) {
    return Post("an atomic", slot, [&](Context* context) {
      const fi_ioc one{buffers_.bytes().data(), 1};
      const fi_rma_ioc target{theirs_.start, 1, theirs_.key};
      void* of_one = buffer_region_->descriptor();
      const fi_msg_atomic message{&one, &of_one,   1,      peer_,   &target,
                                  1,    FI_UINT64, FI_SUM, context, 0};
      if (old == nullptr) return fi_atomicmsg(endpoint(), &message, FI_COMPLETION);
      fi_ioc result{old, 1};
      void* of_result = region_->descriptor();
      return fi_fetch_atomicmsg(endpoint(), &message, &result, &of_result, 1, FI_COMPLETION);
    });
  }

  absl::StatusOr<bool> Inject(const Note& note) const {
    return Taken("fi_injectdata",
                 fi_injectdata(endpoint(), &note.value, sizeof(note.value), note.label, peer_));
  }

  void OnEntry(const fi_cq_data_entry& entry) {
    auto* context = static_cast<Context*>(entry.op_context);
    if ((entry.flags & FI_REMOTE_WRITE) != 0) {
      word() += entry.data;
    } else if ((entry.flags & FI_RECV) != 0) {
      unposted_.push_back(context);
      if ((entry.flags & FI_REMOTE_CQ_DATA) == 0) {
        return plan_.user.OnMessage({context->buffer, entry.len});
      }
      Note note{.label = static_cast<uint32_t>(entry.data)};
      std::memcpy(&note.value, context->buffer, sizeof(note.value));
      OnNote(note);
    } else if (context != nullptr) {
      spare_.push_back(context);
      context->then_signal ? to_signal_.push_back(context->slot) : plan_.user.OnDone(context->slot);
    }
  }

  void OnNote(const Note& note) {
    if ((note.label & 1) == 0) {
      return answers_.push_back({std::exchange(word(), word() + note.value), note.label | 1});
    }
    const size_t slot = note.label >> 1;
    if (slot >= old_values_.size() || old_values_[slot] == nullptr) return;
    Emit(BytesOf(note.value), old_values_[slot]);
    plan_.user.OnDone(slot);
  }

  absl::Status QueueError(ssize_t code) const {
    fi_cq_err_entry entry{};
    const bool explained = code == -FI_EAVAIL && fi_cq_readerr(domain_.queue.get(), &entry, 0) > 0;
    return explained ? library_.Error("an operation", entry.err)
                     : library_.Error("fi_cq_read", code);
  }

  const std::shared_ptr<Node> node_;
  const fabric::Library& library_;
  const fabric::Nic& nic_;
  const Plan plan_;
  fabric::InfoList with_atomics_{nullptr, nullptr};
  fi_info* info_;
  const Pages buffers_;
  std::deque<Context> contexts_;
  IdPool keys_;
  fabric::DomainObjects domain_;
  fabric::EndpointObjects objects_;
  std::optional<fabric::Registrar> registrar_;
  std::unique_ptr<fabric::MemoryRegion> region_;
  std::unique_ptr<fabric::MemoryRegion> buffer_region_;

  Whereabouts theirs_{};
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  size_t largest_injected_write_ = 0;
  std::vector<Context*> spare_;
  std::vector<Context*> unposted_;
  std::vector<std::byte*> old_values_ = std::vector<std::byte*>(plan_.slots);
  std::vector<Note> answers_;
  std::vector<size_t> to_signal_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Carrier>> OpenBareCarrier(std::shared_ptr<Node> node, int device,
                                                         driver::Line& line,
                                                         const Carrier::Plan& plan) {
  WEFT_ASSIGN_OR_RETURN(const Device chosen, node->devices().At(device));
  const fabric::Nic& nic = *chosen.nics.front();
  WEFT_ASSIGN_OR_RETURN(Pages buffers,
                        Pages::Map(BareCarrier::BuffersFor(plan) * plan.largest_message));
  auto carrier = std::make_unique<BareCarrier>(std::move(node), nic, plan, std::move(buffers));
  WEFT_RETURN_IF_ERROR(carrier->Open());
  WEFT_RETURN_IF_ERROR(carrier->Meet(line));
  return carrier;
}

}  // namespace weft::perf
