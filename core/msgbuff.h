#pragma once

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>

#include "core/sequence_window.h"
#include "core/status.h"

namespace weft {

// Converts an owning pointer to and from a raw pointer. The default suits Freelist handles.
template <typename Owner>
struct RawOwnership {
  static void* Into(Owner owner) { return std::move(owner).IntoRaw(); }
  static Owner From(void* raw) { return Owner::FromRaw(raw); }
};

template <typename T>
struct RawOwnership<std::unique_ptr<T>> {
  static void* Into(std::unique_ptr<T> owner) { return owner.release(); }
  static std::unique_ptr<T> From(void* raw) { return std::unique_ptr<T>(static_cast<T*>(raw)); }
};

// A sliding window that matches receive requests with unexpected messages by sequence number,
// whichever comes first. It owns the in-progress payloads, which are of two types and may be null.
// Each call is atomic and lock-free, and reports the number's state before the call. A rejected
// call changes nothing and returns the caller's payload.
template <typename First, typename Second>
class MsgBuff {
 public:
  using Payload = std::variant<First, Second>;
  // A non-owning pointer to a payload, valid until its number is replaced or completed.
  using Borrowed =
      std::variant<decltype(std::declval<First>().get()), decltype(std::declval<Second>().get())>;

  struct Outcome {
    MessageState prior_state;
    // The payload that the caller owns after the call: rejected, replaced or completed.
    std::optional<Payload> returned;
    // The in-progress payload, set by Retrieve and by an Insert that found one.
    std::optional<Borrowed> current;
  };

  // `size` is a power of two from 1 to 16384.
  static absl::StatusOr<MsgBuff> Create(size_t size) {
    WEFT_ASSIGN_OR_RETURN(auto window, SequenceWindow::Create(size));
    return MsgBuff(std::move(window));
  }

  MsgBuff(MsgBuff&&) noexcept = default;
  MsgBuff& operator=(MsgBuff other) noexcept {
    std::swap(window_, other.window_);
    return *this;
  }
  ~MsgBuff() {
    if (window_) window_->ForEachEntry(Drop);
  }

  // Atomically stores the payload if the number is not started, or else retrieves the in-progress
  // payload. So if two threads race with the receive and the message, exactly one sees the match.
  [[nodiscard]] Outcome Insert(SequenceNumber number, Payload payload) {
    const Entry incoming = ToEntry(std::move(payload));
    const PriorState prior = window_->Insert(number, incoming);
    if (prior.state == MessageState::kNotStarted) return {prior.state};
    return {prior.state, FromEntry(incoming), Borrow(prior)};
  }

  // Replaces the payload of an in-progress number.
  [[nodiscard]] Outcome Replace(SequenceNumber number, Payload payload) {
    const Entry incoming = ToEntry(std::move(payload));
    const PriorState prior = window_->Replace(number, incoming);
    return {prior.state, FromEntry(IsInProgress(prior) ? prior.entry : incoming)};
  }

  [[nodiscard]] Outcome Retrieve(SequenceNumber number) {
    const PriorState prior = window_->Inspect(number);
    return {prior.state, std::nullopt, Borrow(prior)};
  }

  // Completes an in-progress number, and slides the window past the leading completed numbers.
  [[nodiscard]] Outcome Complete(SequenceNumber number) {
    const PriorState prior = window_->Complete(number);
    if (!IsInProgress(prior)) return {prior.state};
    return {prior.state, FromEntry(prior.entry)};
  }

  // Cheaper forms of Insert and Complete, for a caller that knows each number's state and payload
  // type. On a mismatch Put returns false, Take returns an empty owner, and the payload is freed.
  template <typename Owner>
  [[nodiscard, gnu::always_inline]] bool Put(SequenceNumber number, Owner payload) {
    const Entry incoming{RawOwnership<Owner>::Into(std::move(payload)), kIsSecond<Owner>};
    if (window_->Insert(number, incoming).state == MessageState::kNotStarted) return true;
    Drop(incoming);
    return false;
  }
  template <typename Owner>
  [[nodiscard, gnu::always_inline]] Owner Take(SequenceNumber number) {
    const PriorState prior = window_->Complete(number);
    if (!IsInProgress(prior)) return {};
    if (prior.entry.second_kind == kIsSecond<Owner>) {
      return RawOwnership<Owner>::From(prior.entry.pointer);
    }
    Drop(prior.entry);
    return {};
  }

 private:
  template <typename Owner>
  static constexpr bool kIsSecond = std::is_same_v<Owner, Second>;

  using Entry = SequenceWindow::Entry;
  using PriorState = SequenceWindow::PriorState;

  explicit MsgBuff(std::unique_ptr<SequenceWindow> window) : window_(std::move(window)) {}

  static bool IsInProgress(const PriorState& prior) {
    return prior.state == MessageState::kInProgress;
  }

  static Entry ToEntry(Payload payload) {
    if (auto* first = std::get_if<0>(&payload)) {
      return {RawOwnership<First>::Into(std::move(*first)), false};
    }
    return {RawOwnership<Second>::Into(std::move(*std::get_if<1>(&payload))), true};
  }

  static Payload FromEntry(Entry entry) {
    if (entry.second_kind) {
      return Payload(std::in_place_index<1>, RawOwnership<Second>::From(entry.pointer));
    }
    return Payload(std::in_place_index<0>, RawOwnership<First>::From(entry.pointer));
  }

  [[gnu::cold]] static void Drop(Entry entry) { FromEntry(entry); }

  template <size_t kKind, typename Owner>
  static Borrowed BorrowAs(void* raw) {
    Owner owner = RawOwnership<Owner>::From(raw);
    const Borrowed borrowed(std::in_place_index<kKind>, owner.get());
    RawOwnership<Owner>::Into(std::move(owner));
    return borrowed;
  }

  static std::optional<Borrowed> Borrow(const PriorState& prior) {
    if (!IsInProgress(prior)) return std::nullopt;
    return prior.entry.second_kind ? BorrowAs<1, Second>(prior.entry.pointer)
                                   : BorrowAs<0, First>(prior.entry.pointer);
  }

  std::unique_ptr<SequenceWindow> window_;
};

}  // namespace weft
