#include "training/commands/comparison.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <sstream>

#include "model/experts/replay.h"

namespace lockstep {
namespace {

constexpr int64_t kElementsComparedAtATime = 4 * kMiB;

/// A slice of one of the reference's tensors, as rank 0 broadcasts it.
struct ReferenceSlice {
  std::string name;  ///< the tensor's; empty once all slices have been sent
  Range rows;
  Range cols;
  std::vector<float> values;
};

ReferenceSlice broadcast(World& world, const Block* block, const FlatBuffer* buffer, Backend* backend) {
  const std::string bytes = from_first_rank(world, [&] {
    if (block == nullptr) return std::string();
    const std::vector<float> values = download_floats(*backend, buffer->at(block->flat()));
    std::ostringstream out;
    out << block->parameter->spec.name << ' ' << block->rows.begin << ' ' << block->rows.end << ' ' << block->cols.begin
        << ' ' << block->cols.end << '\n';
    return out.str().append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  });
  ReferenceSlice slice;
  const size_t header = bytes.find('\n') + 1;
  std::istringstream(bytes.substr(0, header)) >> slice.name >> slice.rows.begin >> slice.rows.end >> slice.cols.begin >>
      slice.cols.end;
  slice.values.resize((bytes.size() - header) / sizeof(float));
  bytes.copy(reinterpret_cast<char*>(slice.values.data()), bytes.size() - header, header);
  return slice;
}

struct Sums {
  std::string name;
  double squares = 0;  ///< of the reference
  double elements = 0;
  /// Over what this rank holds: the sum of squared differences, their number, and how many values have other bits.
  std::array<double, 3> held{};
};

/// Adds the squared differences where `block` overlaps `slice` to `sums`. With `adopts`, it also overwrites those
/// elements with the reference's.
void compare_block(const ReferenceSlice& slice, const Block& block, const Tensor& own, Backend& backend, bool adopts,
                   Sums& sums) {
  const Range rows = block.rows.overlap(slice.rows);
  const Range cols = block.cols.overlap(slice.cols);
  if (block.parameter->spec.name != slice.name || rows.size() == 0 || cols.size() == 0) return;
  const int64_t width = block.cols.size();
  const Tensor range = own.slice_cols((rows.begin - block.rows.begin) * width, rows.size() * width);
  std::vector<float> values = download_floats(backend, range);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t col = cols.begin; col < cols.end; ++col) {
      const float expected = slice.values[(row - slice.rows.begin) * slice.cols.size() + col - slice.cols.begin];
      const float actual = std::exchange(values[(row - rows.begin) * width + col - block.cols.begin], expected);
      const double difference = double{actual} - expected;
      sums.held[2] += std::bit_cast<uint32_t>(actual) != std::bit_cast<uint32_t>(expected) ? 1 : 0;
      sums.held[0] += difference * difference;
    }
  }
  sums.held[1] += static_cast<double>(rows.size() * cols.size());
  if (adopts) upload_floats(backend, values, range);
}

/// The numbers of a step that are compared.
struct Figures {
  double loss;
  double balance_loss;
  double z_loss;
  double logit_z_loss;
  double grad_norm;
  double param_norm;

  explicit Figures(const StepResult& result)
      : loss(result.loss),
        balance_loss(result.routing.balance_loss),
        z_loss(result.routing.z_loss),
        logit_z_loss(find_number(result.objective_metrics, "logit_z_loss").value_or(0)),
        grad_norm(result.grad_norm),
        param_norm(result.param_norm) {}
};

enum class What : std::uint8_t { gradients, weights };

/// The Newton–Schulz iteration magnifies the last bit of a gradient with small singular values about a hundred times.
/// So an error in a matrix that Muon updates is measured against its norm and that multiple of its step's. A wrong step
/// still shows as an error of up to 1e-2. Returns those multiples by name.
std::map<std::string, double> allowances_for_muon(Trainer& trainer, double lr) {
  constexpr double kMagnification = 100;
  std::map<std::string, double> allowances;
  for (const ParameterSpec& spec : trainer.model().inventory().parameters) {
    if (spec.is_frozen() || trainer.rule_of(spec.name).method != ops::UpdateMethod::muon) continue;
    const ops::UpdateRule& rule = trainer.rule_of(spec.name);
    const int64_t singular_values = std::min(spec.rows.global, spec.matrices * spec.cols.global);  // each about 1
    allowances[spec.name] = kMagnification * lr * rule.lr_scale * rule.muon_scale * std::sqrt(singular_values);
  }
  return allowances;
}

/// Rank 0 broadcasts the reference's tensors a slice at a time, and each rank compares the elements that it owns. The
/// layout takes over the reference's gradients, and the tensors that have an allowance, so that their differences
/// do not carry over into what is compared next.
std::vector<Difference> compare_tensors(Trainer& layout, const Trainer* reference, What what, World& world,
                                        const std::map<std::string, double>& allowances = {}) {
  const auto buffer_of = [what](const Trainer& trainer) {
    return what == What::gradients ? &trainer.parameters().gradients() : &trainer.parameters().weights();
  };
  const ParameterTable& table = layout.parameters();
  const std::vector<Block> owned = table.blocks_in(table.owned());
  std::vector<Block> to_send;
  if (reference != nullptr)
    to_send = reference->parameters().blocks_in(reference->parameters().owned(), kElementsComparedAtATime);

  std::vector<Sums> tensors;
  double all_squares = 0;
  for (size_t i = 0;; ++i) {
    const ReferenceSlice slice =
        i < to_send.size() ? broadcast(world, &to_send[i], buffer_of(*reference), &reference->parameters().backend())
                           : broadcast(world, nullptr, nullptr, nullptr);
    if (slice.name.empty()) break;
    if (tensors.empty() || tensors.back().name != slice.name) tensors.push_back({slice.name});
    double squares = 0;
    for (const double value : slice.values) squares += value * value;
    all_squares += squares;
    tensors.back().squares += squares;
    tensors.back().elements += static_cast<double>(slice.values.size());
    for (const Block& block : owned) {
      compare_block(slice, block, buffer_of(layout)->at(block.flat()), table.backend(),
                    what == What::gradients || allowances.contains(slice.name), tensors.back());
    }
  }

  std::vector<Difference> differences;
  for (auto& [name, squares, elements, held] : tensors) {
    world.sum(held);
    const double allowance = allowances.contains(name) ? allowances.at(name) : 0;
    const double measure = std::max(squares + allowance * allowance, 1e-4 * all_squares);
    const double error = held[0] == 0 && held[1] > 0 ? 0 : std::sqrt(held[0] / held[1] * elements / measure);
    differences.push_back({(what == What::gradients ? "gradient of " : "updated ") + name, error,
                           what == What::gradients ? std::sqrt(squares / measure) : 1, std::llround(held[2])});
  }
  std::ranges::reverse(differences);
  return differences;
}

}  // namespace

StepComparison compare_step(const Side& layout, const Side& reference, int64_t step, bool replays_routing,
                            World& world) {
  RoutingReplay routing;
  const auto compute_gradients = [&](const Side& side) {
    side.trainer->set_routing_replay(replays_routing ? &routing : nullptr);
    const BatchTotals totals = side.trainer->compute_gradients(side.batches, step);
    side.trainer->set_routing_replay(nullptr);
    side.trainer->parameters().backend().wait();
    return totals;
  };
  const BatchTotals reference_totals = reference.trainer != nullptr ? compute_gradients(reference) : BatchTotals();
  routing.share(world);
  const BatchTotals totals = compute_gradients(layout);
  std::vector<Difference> gradients = compare_tensors(*layout.trainer, reference.trainer, What::gradients, world);

  const StepResult result = layout.trainer->apply_update(totals, step);
  const Figures actual(result);
  const Figures expected =
      all_gather_values(world,
                        Figures(reference.trainer != nullptr ? reference.trainer->apply_update(reference_totals, step)
                                                             : StepResult()))
          .front();
  const auto compare = [](const char* name, double a, double b) {
    const bool both_are_nan = std::isnan(a) && std::isnan(b);
    return Difference{name, a == b ? 0 : std::abs(a - b) / std::abs(b), 1, a == b || both_are_nan ? 0 : 1};
  };
  std::vector<Difference> differences;
  if (totals.targets > 0) differences.push_back(compare("loss", actual.loss, expected.loss));
  if (expected.logit_z_loss > 0)
    differences.push_back(compare("logit_z_loss", actual.logit_z_loss, expected.logit_z_loss));
  if (expected.balance_loss > 0) {
    differences.push_back(compare("seq_load_balancing_loss", actual.balance_loss, expected.balance_loss));
    differences.push_back(compare("z_loss", actual.z_loss, expected.z_loss));
  }
  if (std::isfinite(expected.grad_norm)) {  // else there is nothing to compare with
    differences.insert(differences.end(), gradients.begin(), gradients.end());
    differences.push_back(compare("grad_norm", actual.grad_norm, expected.grad_norm));
  }
  const std::map<std::string, double> allowances = allowances_for_muon(*layout.trainer, result.lr);
  for (const Difference& weight : compare_tensors(*layout.trainer, reference.trainer, What::weights, world, allowances))
    differences.push_back(weight);
  if (!allowances.empty()) layout.trainer->parameters().refresh_working_weights();
  differences.push_back(compare("param_norm", actual.param_norm, expected.param_norm));
  std::array flips = {static_cast<double>(routing.flips())};
  world.sum(flips);
  return {differences, std::llround(flips[0])};
}

}  // namespace lockstep
