#include "parallel/gpu/collective_proof.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "core/error.h"
#include "core/function_ref.h"

namespace lockstep {
namespace {

/// The known values repeat after this many. It is prime, so a chunk that lands in another chunk's place shows.
constexpr int64_t kPeriod = 4093;
constexpr int64_t kSmallPart = 256;
/// An element's terms always add up to less than 256, so bf16 holds every partial sum exactly, in any order.
constexpr int64_t kMostTerms = 16;
constexpr int64_t kLargestTerm = 15;

/// A whole number from 1 to `most` that depends on all bits of both keys.
float known_value(int64_t source, int64_t index, int64_t most) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  uint64_t bits = static_cast<uint64_t>(source * kPeriod + index + 1) * kGoldenRatio;
  bits = (bits ^ bits >> 32U) * kGoldenRatio;
  return static_cast<float>(1 + (bits >> 32U) % static_cast<uint64_t>(most));
}

/// Fills `values` with `value_at(index modulo kPeriod)`.
void fill_periodic(std::span<float> values, FunctionRef<float(int64_t)> value_at) {
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = i < kPeriod ? value_at(i) : values[i - kPeriod];
}

/// The number of elements in one member's part of the large test tensor.
int64_t large_part(const GroupUse& use, int members) {
  constexpr int64_t kMostBytes = 16 * kMiB;  // about a second's work for the host
  return round_up(std::max<int64_t>(std::min(use.typical_bytes, kMostBytes) / size_of(DType::fp32) / members, 1),
                  kSmallPart);
}

std::vector<int> peers_in(GroupUse::Exchange exchange, Axis place) {
  using enum GroupUse::Exchange;
  std::vector<int> peers;
  for (int peer = 0; peer < place.size; ++peer) {
    const int distance = std::abs(peer - place.rank);
    const bool is_peer = exchange == all_to_all || distance == 1 || (exchange == ring && distance == place.size - 1);
    if (distance > 0 && is_peer) peers.push_back(peer);
  }
  return peers;
}

/// Each method runs one collective, on a tensor that has `part` elements for each member.
class CollectiveProof {
 public:
  CollectiveProof(Communicator& group, Backend& device, std::byte* scratch)
      : group_(group), device_(device), scratch_(scratch) {}

  void all_reduce(DType dtype, int64_t part) {
    const Tensor tensor = put(terms(dtype, part), dtype);
    group_.wait(group_.start_all_reduce(tensor));
    compare("an all-reduce", tensor, {0, tensor.size()}, sums(dtype, part));
  }

  void reduce_scatter(DType dtype, int64_t part) {
    const Tensor tensor = put(terms(dtype, part), dtype);
    group_.wait(group_.start_reduce_scatter(tensor));
    compare("a reduce-scatter", tensor, group_.place().share_of(tensor.size()), sums(dtype, part));
  }

  /// A reduction of int64 values that use all their bits, as fixed-point gradients do.
  void sum_integers(bool scatters, int64_t part) {
    const auto value_at = [](int64_t index) { return static_cast<uint64_t>(index + 1) * 0x9E3779B97F4A7C15; };
    std::vector<uint64_t> values(group_.size() * part);
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = value_at(i) * (group_.rank() + 1);
    const Tensor tensor(scratch_, DType::int64, 1, std::ssize(values));
    device_.upload(values.data(), tensor);
    group_.wait(scatters ? group_.start_reduce_scatter(tensor) : group_.start_all_reduce(tensor));
    device_.download(tensor, values.data());
    const int64_t members = group_.size();
    const Range defined = scatters ? group_.place().share_of(tensor.size()) : Range{0, tensor.size()};
    for (int64_t i = defined.begin; i < defined.end && !first_wrong_; ++i) {
      if (values[i] != value_at(i) * (members * (members + 1) / 2))
        first_wrong_ =
            fmt::format("{} of {} int64 values", scatters ? "a reduce-scatter" : "an all-reduce", tensor.size());
    }
  }

  void all_gather(int64_t part) {
    std::vector<float> values(group_.size() * part);
    const auto fill_part = [&](int member) { fill_message(std::span(values).subspan(member * part, part), member, 0); };
    fill_part(group_.rank());
    const Tensor tensor = put(values, DType::fp32);
    group_.all_gather(tensor);
    for (int member = 0; member < group_.size(); ++member) fill_part(member);
    compare("an all-gather", tensor, {0, tensor.size()}, values);
  }

  /// Sends and receives. The tensor holds a message for each peer, followed by room for the message from each peer.
  void exchange(GroupUse::Exchange kind, int64_t part) {
    const std::vector<int> peers = peers_in(kind, group_.place());
    const int64_t half = std::ssize(peers) * part;
    std::vector<float> values(2 * half);
    for (int64_t i = 0; i < std::ssize(peers); ++i)
      fill_message(std::span(values).subspan(i * part, part), group_.rank(), peers[i]);
    const Tensor tensor = put(values, DType::fp32);
    std::vector<Transfer> transfers;
    for (int64_t i = 0; i < std::ssize(peers); ++i) {
      transfers.push_back({Transfer::Direction::send, peers[i], tensor.slice_cols(i * part, part)});
      transfers.push_back({Transfer::Direction::receive, peers[i], tensor.slice_cols(half + i * part, part)});
      fill_message(std::span(values).subspan(half + i * part, part), peers[i], group_.rank());
    }
    group_.wait(group_.start_exchange(transfers));
    compare(kind == GroupUse::Exchange::all_to_all ? "an all-to-all" : "a send and receive", tensor, {0, tensor.size()},
            values);
  }

  const std::optional<std::string>& first_wrong() const { return first_wrong_; }

 private:
  /// In a large group the members take turns: one in every `stride` adds to an element, and the others hold zero.
  int64_t stride() const { return ceil_div(group_.size(), kMostTerms); }

  static float term(DType dtype, int64_t member, int64_t index) {
    constexpr float kBeyond16Bits = 4097;  // exposes an fp32 reduction that was done in a narrower type
    return known_value(member, index, kLargestTerm) * (dtype == DType::fp32 ? kBeyond16Bits : 1);
  }

  std::vector<float> terms(DType dtype, int64_t part) const {
    std::vector<float> values(group_.size() * part);
    fill_periodic(values, [&](int64_t i) {
      return group_.rank() % stride() == i % stride() ? term(dtype, group_.rank(), i) : 0;
    });
    return values;
  }

  std::vector<float> sums(DType dtype, int64_t part) const {
    std::vector<float> values(group_.size() * part);
    fill_periodic(values, [&](int64_t i) {
      float sum = 0;
      for (int64_t member = i % stride(); member < group_.size(); member += stride()) sum += term(dtype, member, i);
      return sum;
    });
    return values;
  }

  void fill_message(std::span<float> values, int64_t from, int64_t to) const {
    constexpr int64_t kExactInFp32 = int64_t{1} << 24;
    fill_periodic(values, [&](int64_t i) { return known_value(from * group_.size() + to, i, kExactInFp32); });
  }

  Tensor put(std::span<const float> values, DType dtype) {
    const Tensor tensor(scratch_, dtype, 1, std::ssize(values));
    upload_floats(device_, values, tensor);
    return tensor;
  }

  void compare(std::string_view collective, const Tensor& tensor, Range defined, std::span<const float> expected) {
    const std::vector<float> actual = download_floats(device_, tensor.slice_cols(defined.begin, defined.size()));
    if (first_wrong_ || std::ranges::equal(actual, expected.subspan(defined.begin, defined.size()))) return;
    first_wrong_ = fmt::format("{} of {} {} values", collective, tensor.size(), name_of(tensor.dtype()));
  }

  Communicator& group_;
  Backend& device_;
  std::byte* scratch_;
  std::optional<std::string> first_wrong_;
};

}  // namespace

int64_t collective_proof_bytes(const GroupUse& use, int members) {
  return 2 * members * large_part(use, members) * size_of(DType::fp32);
}

// A member that has found a fault still runs the remaining collectives, because the others may have found none.
std::optional<std::string> find_wrong_collective(Communicator& group, const GroupUse& use, Backend& device,
                                                 std::byte* scratch) {
  CollectiveProof proof(group, device, scratch);
  for (const int64_t part : std::set{kSmallPart, large_part(use, group.size())}) {  // NCCL picks its protocol by size
    for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
      if (use.all_reduce) proof.all_reduce(dtype, part);
      if (use.reduce_scatter) proof.reduce_scatter(dtype, part);
    }
    if (use.sums_integers && use.all_reduce) proof.sum_integers(false, part);
    if (use.sums_integers && use.reduce_scatter) proof.sum_integers(true, part);
    if (use.all_gather) proof.all_gather(part);
    if (use.exchange != GroupUse::Exchange::none) proof.exchange(use.exchange, part);
  }
  return proof.first_wrong();
}

}  // namespace lockstep
