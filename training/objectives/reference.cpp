#include "training/objectives/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "core/error.h"
#include "core/io/checksum.h"
#include "core/system/stopwatch.h"
#include "core/text.h"
#include "training/config/describe.h"
#include "training/forward_pass.h"

namespace lockstep {
namespace {

/// A global batch: a training step's, or one round of an evaluation.
struct ReferenceBatch {
  const Dataset* validation_set;  ///< null for a step
  int64_t number;

  std::vector<DrawnSample> draws(const RunData& data) const {
    return validation_set != nullptr ? data.draws_of(*validation_set, number) : data.draws_of(number);
  }
};

/// The batches in which a pair that has no scores comes for the first time. A pair is scored in that very batch, so
/// that the reference rounds as the model does, and the first loss is exactly that of a gap of 0.
std::vector<ReferenceBatch> batches_to_score(const ReferenceRequest& request, const Config& config,
                                             const RunData& data) {
  std::vector<ReferenceBatch> batches;
  std::set<std::pair<const Dataset*, int64_t>> seen;
  const auto consider = [&](const ReferenceBatch& batch) {
    bool is_needed = false;
    for (const DrawnSample& pair : batch.draws(data)) {
      const bool is_new = seen.emplace(pair.set, pair.set->samples->identity_of(pair.number)).second;
      is_needed = is_needed || (is_new && data.reference().find(pair) == nullptr);
    }
    if (is_needed) batches.push_back(batch);
  };
  // The library's caller may give new pairs in every epoch.
  const auto has_seen_all = [&] { return !data.is_custom() && std::ssize(seen) == data.sets().samples_per_epoch(); };
  for (int64_t step = request.steps.begin; step < request.steps.end && !has_seen_all(); ++step) {
    if (!is_skipped(config, step)) consider({nullptr, step});
  }
  for (const Dataset& set : data.validation_sets()) {
    for (int64_t round = 0; request.validates && round < data.validation_rounds(set); ++round) consider({&set, round});
  }
  return batches;
}

std::vector<Batch> read_pairs(RunData& data, const BatchShare& share, std::span<const DrawnSample> pairs) try {
  return data.batches_of(share, pairs);
} catch (const AgreedError& error) {
  throw AgreedError(fmt::format("while DPO's reference scores the pairs, before the first step: {}", error.what()),
                    error.exit_status());
}

/// Scores the batch's pairs that are not known, and returns their lines. Collective over all ranks.
std::string score_batch(const ReferenceBatch& batch, RankContext& rank, ModelShard& model, RunData& data) {
  const std::vector<DrawnSample> pairs = batch.draws(data);
  const BatchShare share =
      batch.validation_set != nullptr ? rank.batch_share() : rank.batch_share(data.shape_of(batch.number));
  std::vector<double> sums(2 * pairs.size());
  score_sequences(rank, model, read_pairs(data, share, pairs), [&](int64_t sequence, std::span<const float> log_probs) {
    sums[sequence] = std::accumulate(log_probs.begin(), log_probs.end(), 0.0);
  });
  rank.world.sum(sums);  // one rank has each, and the others zeros
  if (!std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); }))
    throw AgreedError(
        "the run's first model gives a log-probability that is not finite, so it cannot be DPO's reference", 2);
  std::string lines;
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (data.reference().find(pairs[i]) == nullptr)
      lines += data.reference().add(pairs[i], {{sums[2 * i], sums[2 * i + 1]}, data.checksums()[i]});
  }
  return lines;
}

/// Appends scores to the run's file. They can be computed again, so a failure is only a warning.
class ReferenceWriter {
 public:
  /// An empty path writes nothing.
  ReferenceWriter(const std::filesystem::path& path, bool ends_inside_a_line, Log& log) : log_(log) {
    if (path.empty()) return;
    attempt([&] { file_ = std::make_unique<LineFile>(path); });
    if (ends_inside_a_line) append("\n");
  }
  ReferenceWriter(const ReferenceWriter&) = delete;
  ReferenceWriter& operator=(const ReferenceWriter&) = delete;
  ~ReferenceWriter() {
    if (file_) attempt([&] { file_->sync(); });
  }

  void append(std::string_view lines) {
    if (file_) attempt([&] { file_->append_record(lines); });
  }

 private:
  void attempt(FunctionRef<void()> write) {
    try {
      write();
    } catch (const std::runtime_error& error) {
      file_.reset();
      log_.warn_from_this_rank(fmt::format("{}. The next job will compute the reference's scores again", error.what()));
    }
  }

  Log& log_;
  std::unique_ptr<LineFile> file_;
};

}  // namespace

std::filesystem::path reference_path(const CheckpointStore& store, const Config& config, const InitSource& first) {
  const std::string text =
      fmt::format("{} {} {} {} {} {} {}; {} {} {}", first.fingerprint, first.values_checksum, first.seed,
                  first.deviation, first.embedding_deviation, first.residual_deviation, first.head_deviation,
                  config.data.seq_length, precision_name(config), config.run.bitwise);
  return store.file_of_reference(Checksum::of(text + describe_architecture(config)));
}

bool complete_reference(const ReferenceRequest& request, const ResumeState& resume, RankContext& rank,
                        ModelShard& model, RunData& data, Log& log) {
  if (!rank.config.is_dpo()) return true;
  World& world = rank.world;
  const std::string known = from_first_rank(world, [&] {
    return request.file.empty() || is_missing(request.file) ? "" : read_file(plain_file(request.file));
  });
  data.reference().add_lines(known);
  const std::vector<ReferenceBatch> batches = batches_to_score(request, rank.config, data);
  if (batches.empty()) return true;

  resume.load_first_weights(rank.config, model.parameters(), world, log);
  log.info("reference: scoring {} batch{} with the run's first model{}", with_commas(std::ssize(batches)),
           batches.size() == 1 ? "" : "es", known.empty() ? "" : ", beside those that the run has kept");
  ReferenceWriter writer(request.appends && world.rank() == 0 ? request.file : "",
                         !known.empty() && !known.ends_with('\n'), log);
  const Stopwatch watch;
  Stopwatch since_line;
  for (size_t done = 0; done < batches.size();) {
    world.heartbeat()->enter("scoring the reference", resume.counters().step);
    writer.append(score_batch(batches[done++], rank, model, data));
    const std::string caption = fmt::format("reference: {} of {} batches", done, batches.size());
    log.show_progress(static_cast<double>(done) / static_cast<double>(batches.size()), caption);
    if (since_line.seconds() > 60) {
      log.info("{}", caption);
      since_line = {};
    }
    if (request.should_stop && request.should_stop() && done < batches.size()) return false;
  }
  log.hide_progress();
  log.info("reference: scored at {:.3g} s a batch", watch.seconds() / static_cast<double>(batches.size()));
  rank.backend.release_unused_memory();
  return true;
}

ReferenceRequest reference_to_read(const ResumeState& resume, const Config& config, Range steps, bool validates) {
  if (!resume.resumed || !config.is_dpo()) return {steps, validates};
  const std::filesystem::path run_dir = (resume.resumed->folder() / ".." / "..").lexically_normal();
  return {steps, validates, reference_path(CheckpointStore(run_dir), config, resume.init_source)};
}

}  // namespace lockstep
