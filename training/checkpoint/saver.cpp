#include "training/checkpoint/saver.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/cpu/cpu_backend.h"
#include "core/error.h"
#include "core/io/checksum.h"
#include "core/system/file.h"
#include "core/system/host.h"
#include "core/system/stopwatch.h"
#include "training/checkpoint/digest.h"
#include "training/checkpoint/replica_check.h"

namespace lockstep {

Saver::Saver(CheckpointStore store, const Retention& retention, RankContext& rank, Trainer& trainer, Log& log)
    : store_(std::move(store)),
      retention_(retention),
      trainer_(trainer),
      world_(rank.world),
      backend_(rank.backend),
      log_(log),
      job_name_(from_first_rank(world_, [] { return std::to_string(getpid()); })),
      buffers_(trainer.state_buffers()),
      host_memory_(make_cpu_backend(1)) {
  for (const StateBuffer& buffer : buffers_) plans_.emplace_back(trainer.parameters(), buffer);
  together(world_, [&] {
    const int64_t bytes = plans_.front().elements() * size_of(DType::fp32);
    if (bytes < file_size_limit()) return;
    refuse("a checkpoint has files of {}, and `ulimit -f` allows {}, so nothing could be saved. Raise that limit",
           format_bytes(bytes), format_bytes(file_size_limit()));
  });
}

void Saver::save(Request request) {
  const Stopwatch pause;
  finish();
  if (const auto drift = find_replica_drift(trainer_.parameters(), buffers_, world_)) {
    throw AgreedError(fmt::format("at step {} {}, though they are copies. The step is not saved; suspect the hardware",
                                  request.manifest.counters.step, *drift),
                      1);
  }
  request_ = std::move(request);
  request_.manifest.state.merge(trainer_.named_state());
  request_.manifest.digest = checksum_state(trainer_, world_).digest();
  request_.manifest.ranks = world_.size();
  request_.in_background = request_.in_background && has_snapshot_memory();
  draft_ = store_.draft_of(request_.manifest.counters.step, job_name_);

  const Stopwatch copying;
  if (request_.in_background) take_snapshot();
  seconds_ = copying.seconds();
  phase_ = Phase::writing;
  task_ =
      std::async(request_.in_background ? std::launch::async : std::launch::deferred, [this] { write_own_files(); });
  paused_seconds_ = pause.seconds();
  if (!request_.in_background) finish();
}

void Saver::poll() {
  while (phase_ != Phase::idle) {
    std::array busy = {task_.wait_for(std::chrono::seconds(0)) == std::future_status::timeout ? 1.0 : 0.0};
    world_.sum(busy);
    if (busy[0] > 0 || !may_end_phase(false)) return;
    end_phase();
  }
}

void Saver::finish() {
  while (phase_ != Phase::idle && may_end_phase(true)) end_phase();
}

bool Saver::relocate(CheckpointStore store, int64_t step) {
  task_ = {};  // waits for the background thread
  phase_ = Phase::idle;
  world_.barrier();
  store_ = std::move(store);
  return first_rank_finds(world_, [&] {
    std::error_code ignored;
    std::filesystem::remove_all(draft_, ignored);
    store_.prepare();
    return std::ranges::count(store_.steps(), step) > 0;
  });
}

bool Saver::may_end_phase(bool waits) const {
  return phase_ != Phase::writing || !request_.may_commit || request_.may_commit(waits);
}

bool Saver::has_snapshot_memory() {
  if (can_snapshot_) return *can_snapshot_;
  int64_t elements = 0;
  for (const ShardPlan& plan : plans_) elements += plan.elements();
  const std::vector<int64_t> needs = all_gather_values(world_, elements * size_of(DType::fp32));
  int64_t on_this_host = 0;
  for (const int rank : world_.host_ranks()) on_this_host += needs[rank];
  try {
    together(world_, [&] {
      const int64_t available = available_host_bytes();
      if (on_this_host > available / 10 * 9) {
        fail("the snapshot takes {} of a host's memory, and {} is available", format_bytes(on_this_host),
             format_bytes(available));
      }
      snapshot_ = host_memory_->allocate({"checkpoint snapshot"}, DType::fp32, 1, elements);
    });
    faulting_in_ =
        std::async(std::launch::async, [this] { std::fill_n(snapshot_.data(), snapshot_.bytes(), std::byte()); });
    can_snapshot_ = true;
  } catch (const AgreedError& error) {
    log_.warn_once(
        fmt::format("training will wait for each save, because there is no room for a snapshot: {}", error.what()));
    can_snapshot_ = false;
  }
  return *can_snapshot_;
}

void Saver::take_snapshot() {
  faulting_in_.wait();
  auto* next = snapshot_.data<float>();
  for (size_t i = 0; i < buffers_.size(); ++i) {
    for (const Block& block : plans_[i].blocks()) {
      backend_.download(buffers_[i].values.at(block.flat()), std::exchange(next, next + block.size()));
    }
  }
}

void Saver::write_own_files() {
  const Stopwatch watch;
  own_ = {};
  make_subfolder(store_.path());
  make_subfolder(draft_);
  plans_.front().add_shapes(own_);
  std::vector<float> chunk(request_.in_background ? 0 : ShardPlan::kChunk);
  int64_t first = 0;  // in the snapshot
  for (size_t i = 0; i < buffers_.size(); first += plans_[i++].elements()) {
    if (plans_[i].empty()) continue;
    own_.files.push_back(plans_[i].write(draft_, buffers_[i].kind, world_.rank(), [&](Range flat, int64_t before) {
      world_.heartbeat()->pulse();
      if (request_.in_background) return std::span(snapshot_.data<float>() + first + before, flat.size());
      backend_.download(buffers_[i].values.at(flat), chunk.data());
      return std::span(chunk).first(flat.size());
    }));
  }
  if (!request_.initial.empty())
    own_.files.push_back(write_whole_tensors(draft_, kInitialKind, world_.rank(), request_.initial));
  for (const WholeTensor& tensor : request_.initial) own_.shapes[tensor.name] = tensor.shape;
  if (world_.rank() == 0 && request_.attachments) {
    for (const auto& [name, contents] : *request_.attachments) {
      write_file_atomically(draft_ / name, contents);
      own_.files.push_back({name, kAttachmentKind, std::ssize(contents), Checksum::of(contents)});
    }
  }
  seconds_ += watch.seconds();
}

void Saver::commit() {
  if (world_.rank() != 0) return;
  const Stopwatch watch;
  write_standing(draft_, request_.standing);
  store_.commit(draft_, request_.manifest);
  seconds_ += watch.seconds();
  try {
    prune();
  } catch (const std::runtime_error& error) {
    warnings_.push_back(fmt::format("an old checkpoint could not be pruned: {}", error.what()));
  }
}

void Saver::prune() {
  for (const RetentionDecision& fate : fates_in(store_, retention_)) {
    if (fate.is_left_alone)
      warnings_.push_back(fmt::format("{} is not pruned: {}", store_.folder_of(fate.step).string(), fate.reasons[0]));
    if (!fate.reasons.empty()) continue;
    store_.remove(fate.step);
    deleted_.push_back(fate.step);
    world_.heartbeat()->pulse();
  }
}

void Saver::end_phase() {
  const Phase ended = std::exchange(phase_, Phase::idle);
  world_.heartbeat()->begin("the writing of " + draft_.string());
  try {
    together(world_, [&] { task_.get(); });
  } catch (const AgreedError& error) {
    std::error_code ignored;
    if (world_.rank() == 0) std::filesystem::remove_all(draft_, ignored);  // the disk may be full
    throw SaveError(fmt::format("the checkpoint of step {} could not be saved, and earlier ones are untouched: {}",
                                request_.manifest.counters.step, error.what()));
  }
  if (ended == Phase::committing) {
    const int64_t step = request_.manifest.counters.step;
    committed_.emplace_back(step, store_.folder_of(step));
    report();
    report_pruning();
    return;
  }
  gather_files();
  phase_ = Phase::committing;
  const bool needs_a_thread = request_.in_background && world_.rank() == 0;
  task_ = std::async(needs_a_thread ? std::launch::async : std::launch::deferred, [this] { commit(); });
}

void Saver::gather_files() {
  seconds_ = std::ranges::max(all_gather_values(world_, seconds_));
  const std::vector<std::string> parts = world_.all_gather(manifest_text(own_));
  if (world_.rank() != 0) return;
  Manifest& whole = request_.manifest;
  for (const std::string& text : parts) {
    Manifest part = parse_manifest(text);
    whole.shapes.merge(part.shapes);
    whole.files.insert(whole.files.end(), part.files.begin(), part.files.end());
  }
}

void Saver::report() const {
  if (world_.rank() != 0) return;
  const int64_t step = request_.manifest.counters.step;
  const double gigabytes = static_cast<double>(bytes_written()) / 1e9;
  log_.info("saved step {} to {}: {:.3g} GB in {:.3g} s, {:.3g} GB/s{}; digest {}", step,
            store_.folder_of(step).string(), gigabytes, seconds_, gigabytes / seconds_,
            request_.in_background ? fmt::format("; training paused for {:.3g} s", paused_seconds_) : "",
            request_.manifest.digest);
}

void Saver::report_pruning() {
  for (const int64_t step : std::exchange(deleted_, {}))
    log_.info("deleted {}, which has no reason to stay under checkpoint.keep={}", store_.folder_of(step).string(),
              retention_.newest);
  for (const std::string& warning : std::exchange(warnings_, {})) {
    if (warned_of_.insert(warning).second) log_.warn_once(warning);
  }
}

}  // namespace lockstep
